import numpy as np
import pytest
import torch
import transformers

from proattention._models.batching import Batcher
from proattention._models.text import TextClassifier
from proattention._support.pretrained import token_limit
from tests.evaluation import fakes

CPU = torch.device("cpu")
TEXTS = [(text,) for text, _ in fakes.reviews(9)] + [("",), ("film " * 99,)]


def scorer(model, groups=((0,), (1,)), batch_size=8):
    batcher = Batcher(batch_size, CPU)
    batcher.most_padding = 100
    return TextClassifier(model.eval(), fakes.tokenizer(), groups, batcher, None)


def decoder(**options):
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 32, "initializer_range": 0.5}
    config = transformers.GPT2Config(vocab_size=len(fakes.tokenizer()), **sizes, **options)
    return transformers.GPT2ForSequenceClassification(config)


def xlnet():
    """It classifies by the last place in the batch, be that a token or padding."""
    sizes = {"d_model": 8, "n_head": 2, "n_layer": 1, "d_inner": 8, "initializer_range": 0.5}
    config = transformers.XLNetConfig(vocab_size=len(fakes.tokenizer()), pad_token_id=0, **sizes)
    return transformers.XLNetForSequenceClassification(config)


def convbert():
    """Its convolutions run over the padding too."""
    config = fakes.bert_config(embedding_size=16, initializer_range=0.5).to_diff_dict()
    return transformers.ConvBertForSequenceClassification(transformers.ConvBertConfig(**config))


@pytest.mark.parametrize(
    "build", [fakes.classifier, decoder, lambda: decoder(pad_token_id=4), xlnet, convbert]
)
def test_a_batch_gives_each_text_its_own_logits(build):
    score = scorer(build())
    score.avoid_harmful_padding()
    np.testing.assert_allclose(score(TEXTS), np.concatenate([score([x]) for x in TEXTS]), atol=1e-4)
    assert (score.batcher.most_padding == 1) == (build is convbert)


def test_merged_classes_sum_their_probabilities():
    config = fakes.bert_config(id2label=dict(enumerate("abc")), initializer_range=0.5)
    model = transformers.BertForSequenceClassification(config)
    three, two = (np.exp(scorer(model, g)(TEXTS)) for g in ([[0], [1], [2]], [[0], [1, 2]]))
    np.testing.assert_allclose(two[:, 1], three[:, 1] + three[:, 2], rtol=1e-5)


def test_a_long_text_is_cut_to_what_the_model_reads():
    score = scorer(fakes.classifier())
    long = (" ".join(text for text, _ in fakes.reviews(20)),)
    cut, truncated = score.fit(long)
    assert truncated
    assert len(cut[0].split()) == 30
    np.testing.assert_array_equal(score([cut]), score([long]))
    assert score.fit(cut) == (cut, False)


def test_robertas_reserved_positions_are_not_used():
    config = transformers.RobertaConfig(**fakes.bert_config().to_diff_dict() | {"pad_token_id": 1})
    assert token_limit(transformers.RobertaModel(config), fakes.tokenizer()) == 30


def test_a_tokenizer_of_another_model_is_refused():
    with pytest.raises(ValueError, match="do not belong together"):
        scorer(transformers.BertForSequenceClassification(fakes.bert_config(vocab_size=8)))
