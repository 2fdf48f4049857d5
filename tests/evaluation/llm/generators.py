"""Tiny untrained generators, with a tokenizer that has a token for each byte and label word."""

from functools import cache

import torch

from proattention._models.batching import Batcher
from proattention._models.language import LanguageModel
from tests.adapters.models import tiny

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{{ '\\n' }}{% endif %}"
)
# As in Llama 2 and Vicuna, the model itself writes the space before its reply.
SPACED = "{% for m in messages %}<{{ m.role }}> {{ m.content }}{% endfor %}<assistant>"
# Arguments that make the measuring of quality quick.
BRIEF = {
    "quality_text": ["The river rose through the night, and the fields were under water. " * 2],
    "quality_requests": [("Name a colour.", "red|blue"), "Say hello."],
    "max_new_tokens": 3,
    "progress": False,
}


@cache
def tokenizer(template=None):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = ["<end>", "<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    built = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    built.add_tokens(["negative", "positive", "Negative", "Positive"])
    built.chat_template = template
    return built


def generator(kind, **changes):
    head = "ForSeq2SeqLM" if kind in ("t5", "bart") else "ForCausalLM"
    return tiny(kind, head, vocab_size=len(tokenizer()), eos_token_id=0, **changes)


def language_model(kind, template=None, batch_size=8, **changes):
    batcher = Batcher(batch_size, torch.device("cpu"))
    batcher.most_padding = 10
    return LanguageModel(generator(kind, **changes), tokenizer(template), batcher)
