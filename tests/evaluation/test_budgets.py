import numpy as np
import pytest

from proattention._reports.budgets import Budget, figures, parse_budgets
from proattention._reports.metrics import Layout, Metrics


def test_budgets_are_read_as_people_write_them():
    budgets = parse_budgets(["10 %", "4/255, 0.5", np.float32(0.25), 0.5])
    assert [budget.value for budget in budgets] == [4 / 255, 0.1, 0.25, 0.5]
    assert [budget.label for budget in budgets[:2]] == ["4/255", "10%"]


@pytest.mark.parametrize("given", ["", "four", "-1", "nan", "inf", "1/2/3", 0, True, [], [None]])
def test_anything_else_is_refused(given):
    with pytest.raises(ValueError, match="epsilon"):
        parse_budgets(given)


def test_the_headline_does_not_hide_another_verdict_at_a_smaller_budget():
    def tally(robust_survives):
        clean = {name: {"prediction": "a", "correct": True} for name in ("plain", "robust")}
        worst = {
            "plain": {"correct": False, "changed": 1},
            "robust": {"correct": robust_survives, "changed": 1},
        }
        record = {"label": "a", "clean": clean, "attempts": [], "worst": worst}
        return Metrics(Layout("budget", ["a"], list(clean), ["pgd"]), [record] * 30)

    headline = figures({Budget(2, "2"): tally(False), Budget(1, "1"): tally(True)})["headline"]
    assert headline.startswith("In the worst case at 2, the defence makes no measurable difference")
    assert headline.endswith(" At 1 it helps.")
