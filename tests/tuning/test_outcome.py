import warnings

import pytest

import proattention as pa
from proattention._reports.findings import Finding
from proattention._reports.sentences import written
from proattention._reports.summary import Summary, Verdict
from proattention.tuning._outcome import conclude, revise, warn_about

GAINS = {
    "helps": {"gain": 0.1, "low": 0.05, "high": 0.15},
    "no measurable difference": {"gain": 0, "low": -0.05, "high": 0.05},
    "hurts": {"gain": -0.03, "low": -0.05, "high": -0.01},
}


def tuned_against(attacker, worst, allowed=3, caveats=()):
    """Settings that help against that attacker, and cost 3 points of clean accuracy."""
    verdicts = [
        Verdict("robust", name, name, None, GAINS[verdict], 0.5, 0.5)
        for name, verdict in ({"worst": worst} | {attacker: "helps", "clean": "hurts"}).items()
    ]
    tuning = {"attacker": attacker, "chosen": True, "max_clean_loss": allowed}
    tuning["validation"] = {"best": {}, "attacked": 100}
    summary = Summary([], verdicts, [], [verdicts[0], *caveats], [])
    revise(tuning, summary)
    return conclude(pa.Config(), tuning, pa.Report(written(summary), None), None)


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


def test_a_gain_under_a_weak_attack_comes_with_a_warning():
    weak = tuned_against("worst", "helps", caveats=[Finding("one_search")])
    assert weak.helps
    with pytest.warns(pa.UndefendedWarning, match="^No stronger search was run"):
        warn_about(weak)


def test_a_held_out_clean_loss_beyond_the_allowance_is_named():
    with pytest.warns(UserWarning, match="fell by 3.0 points"):
        warn_about(tuned_against("worst", "helps", allowed=1))
