"""Tiny random models, with a tokenizer of each kind that knows a few English words."""

import string
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SENTENCES = [
    "the film was terrible and boring",
    "the acting is wonderful and the plot is clever",
    "we loved the warm and funny story",
    "a dull and slow picture",
]
WORDS = sorted({*" ".join(SENTENCES).split(), "full", "bring", "war", "good", "terribly"})
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
KINDS = ("wordpiece", "cased-wordpiece", "byte-level", "sentencepiece")
LETTERS = string.ascii_letters + string.digits + string.punctuation


def _numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys([*SPECIAL, *tokens]))}


@cache
def _backend(kind):
    if kind == "byte-level":
        vocabulary = _numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), *WORDS])
        vocabulary = _numbered([*vocabulary, *(f"\u0120{word}" for word in WORDS)])
        backend = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif kind == "sentencepiece":
        pieces = _numbered(["\u2581", *LETTERS, *(f"\u2581{word}" for word in WORDS)])
        backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 1))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        vocabulary = _numbered([*WORDS, *LETTERS, *(f"##{each}" for each in LETTERS)])
        backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=kind == "wordpiece")
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return backend.to_str()


def tokenizer(kind="wordpiece"):
    names = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_backend(kind)),
        model_max_length=128,
        **dict(zip(names, SPECIAL, strict=True)),
    )


def model(head="SequenceClassification", family="bert", **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "vocab_size": 400, "pad_token_id": 0, "type_vocab_size": 2}
    config = transformers.AutoConfig.for_model(family, initializer_range=0.5, **sizes | settings)
    name = f"AutoModelFor{head}" if head else "AutoModel"
    return getattr(transformers, name).from_config(config).eval()


def classifier(kind="wordpiece", **settings):
    return transformers.pipeline(
        "text-classification", model(**settings), tokenizer=tokenizer(kind), top_k=None
    )


def scores(answers):
    return [each["score"] for row in answers for each in sorted(row, key=lambda x: x["label"])]
