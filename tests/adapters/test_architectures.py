"""A sample of the sweep in benchmarks/architectures, and tests of its judge."""

import pytest
from torch import nn

import proattention as pa
from benchmarks.architectures import table, tiny
from benchmarks.architectures.check import Wrong, check
from benchmarks.architectures.judge import Judge
from proattention._adapters import discovery, handwritten, interface
from tests.adapters.models import Fused, Spelled, encoder, output, vectors

KINDS = [
    "albert", "bart", "beit", "bert", "bloom", "clip", "deberta-v2", "dinov2", "distilbert",
    "gemma3_text", "gpt2", "gpt_neo", "gpt_oss", "llama", "mixtral", "modernbert", "mpnet", "qwen3",
    "roberta", "roformer", "siglip", "swinv2", "t5", "vit", "xlnet",
]  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_architecture(kind):
    result = check(*tiny.build(kind))
    assert (result["outcome"], result["ran"]) == ("pass", result["layers"])


@pytest.mark.parametrize("build", [Fused, Spelled, encoder])
def test_the_judge_sees_exactly_the_layer_left_plain(build):
    model = nn.Sequential(build(), build()).eval()
    pa.robustify(model, layers="0")
    with Judge(model) as judge:
        output(model, vectors())
    assert {path[0] for path in judge.undefended} == {"1"}


def test_the_check_catches_a_layer_that_the_library_overlooks(monkeypatch):
    monkeypatch.setattr(discovery, "ADAPTERS", (interface,))
    monkeypatch.setattr(handwritten, "is_named_attention", lambda _: False)
    with pytest.raises(Wrong, match=r"unreported in .*head\.attention"):
        check(*tiny.build("siglip_vision_model"))


def test_the_support_page_is_what_the_results_say():
    rows = table.read(table.RESULTS)
    assert table.PAGE.read_text() == table.page(rows)
    assert not [row["kind"] for row in rows if row["outcome"] in table.FAULTS]
