"""`bench`'s own plan for a GPU, made tiny, runs in half precision on a simulated one."""

import json

import pytest

from proattention._bench import comparison, plans
from proattention.cli import main
from tests.bench.test_bench import LLAMA

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("quick_collections")]


def shrunk(plan):
    def shape(x):
        heads, tokens = (x.heads // x.key_heads, 1), (min(x.queries, 5), 5)
        return plans.Shape(min(x.batch, 2), *heads, *tokens, 16, x.causal)

    models = [job._replace(batch=min(job.batch, 2), tokens=8, config=LLAMA) for job in plan.models]
    return plans.Plan(*(list(dict.fromkeys(map(shape, x))) for x in plan[:3]), models)


def bench(plan, options, out, monkeypatch):
    monkeypatch.setattr(plans, plan, tiny := shrunk(getattr(plans, plan)))
    monkeypatch.setattr(comparison, "_SAMPLE_SECONDS", 1e-9)
    with pytest.raises(SystemExit, match="0"):
        main(["bench", "--rounds", "6", "--out", str(out), *options])
    saved = json.loads(out.read_text())
    assert all(row["dense"] for row in saved["results"] if row["suite"] != "memory")
    return tiny, saved["settings"], saved["results"]


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_on_cuda(dtype, variants, monkeypatch, tmp_path):
    plan, settings, rows = bench("GPU", ["--dtype", dtype], tmp_path / "out.json", monkeypatch)
    assert settings["device"] == "simulated"
    assert len(rows) == sum(map(len, plan)) + 2  # BERT and Llama run as CUDA graphs too
    assert set() != variants.captured <= variants.warmed


def test_on_mps(mps, monkeypatch, tmp_path):
    plan, settings, rows = bench("CPU", [], tmp_path / "out.json", monkeypatch)
    assert (settings["device"], settings["dtype"]) == ("mps", "bfloat16")
    assert len(rows) == sum(map(len, plan))
