import pickle

import pytest

import proattention as pa
from proattention.evaluation._contenders import plain_twin
from tests.evaluation import fakes
from tests.evaluation.test_evaluate import evaluate

HARSH = pa.Config(pa.MCP(0.5), steps=6)


def column(report, defence):
    return [row | {"defence": None} for row in report.results if row["defence"] == defence]


def test_other_settings_score_as_they_do_when_they_are_the_defence(tmp_path):
    HARSH.save(tmp_path / "harsh.json")
    baselines = {"object": HARSH, "file": tmp_path / "harsh.json"}
    pooled = evaluate(penalty=pa.Huber(100), baselines=baselines)
    alone = evaluate(penalty=HARSH)
    for name in baselines:
        assert column(pooled, name)[:3] == column(alone, "robust")[:3]
        assert pooled.settings["baselines"][name]["defence"] == alone.settings["defence"]["config"]
    assert column(pooled, "robust")[:3] != column(alone, "robust")[:3]


def test_a_twin_shares_the_weights_and_nothing_else():
    model = pa.robustify(fakes.classifier(), "l1")
    twin = plain_twin(model)
    assert pa.status(twin).config is None
    pa.robustify(twin, HARSH)
    assert pa.status(model).summary.startswith("l1")
    model, twin = pickle.loads(pickle.dumps((model, twin)))
    assert all(a is b for a, b in zip(model.parameters(), twin.parameters(), strict=True))
    assert twin.config is not model.config


def test_a_run_with_other_settings_under_the_same_name_is_not_resumed(tmp_path):
    evaluate(None, "none", baselines={"other": HARSH}, out=tmp_path)
    with pytest.raises(ValueError, match=r"other settings \(baselines"):
        evaluate(None, "none", baselines={"other": pa.Config("l1")}, out=tmp_path)
