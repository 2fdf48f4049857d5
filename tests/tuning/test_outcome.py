import warnings
from types import SimpleNamespace

import pytest

import proattention as pa
from proattention._runs.runner import _summarise
from proattention.tuning._outcome import conclude, warn_about


def tuned_against(attacker, worst, allowed=3):
    """Settings that help against that attacker, and cost 3 points of clean accuracy."""
    verdicts = [
        {"defence": "robust", "attacker": name, "verdict": verdict, "sentence": f"{name}."}
        | {"gain": -0.03, "low": -0.05, "high": -0.01}
        for name, verdict in {attacker: "helps", "worst": worst, "clean": "hurts"}.items()
    ]
    tuning = {"attacker": attacker, "chosen": True, "max_clean_loss": allowed}
    tuning["validation"] = {"best": {}, "attacked": 100}
    figures = {"verdicts": verdicts, "headline": "worst.", "warnings": []}
    figures = _summarise(SimpleNamespace(summarise=lambda _: figures), tuning, None)
    report = SimpleNamespace(**figures, settings={"tuning": tuning})
    return conclude(pa.Config(), tuning, report, None)


@pytest.mark.parametrize("attacker", ["direct", "transfer"])
@pytest.mark.parametrize("worst", ["hurts", "no measurable difference"])
def test_a_gain_that_the_worst_case_lacks_is_named_and_warned_of(attacker, worst):
    tuned = tuned_against(attacker, worst)
    assert tuned.helps
    assert f"against the {attacker} attacker alone" in tuned.summary
    with pytest.warns(pa.UndefendedWarning, match="the worst case shows none"):
        warn_about(tuned)


@pytest.mark.parametrize("attacker", ["worst", "direct"])
def test_a_gain_in_the_worst_case_needs_no_warning(attacker):
    tuned = tuned_against(attacker, "helps")
    with warnings.catch_warnings(action="error"):
        warn_about(tuned)
    assert "alone" not in tuned.summary


def test_a_held_out_clean_loss_beyond_the_allowance_is_named():
    with pytest.warns(UserWarning, match="fell by 3.0 points"):
        warn_about(tuned_against("worst", "helps", allowed=1))
