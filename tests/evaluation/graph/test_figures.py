import numpy as np
import pytest

from proattention._reports.budgets import Budget
from proattention._reports.intervals import mean_interval, wilson
from proattention._reports.metrics import Layout
from proattention._tasks.graph.metrics import GraphMetrics, SplitResult

NODES = np.arange(400)
COUPLES = NODES.reshape(-1, 2).T


def found(budget, target, plain, robust):
    guesses = {"plain": np.array(plain), "robust": np.array(robust)}
    return {
        "attack": "pgd",
        "search": "direct",
        "target": target,
        "budget": budget,
        "predictions": guesses,
    }


def test_the_worst_case_is_one_graph_and_may_come_from_any_model_or_smaller_budget():
    graphs = [
        found(0.1, "plain", [0, 0, 0, 1], [1, 1, 1, 1]),
        found(0.2, "plain", [1, 1, 0, 0], [0, 0, 1, 1]),
        found(0.2, "robust", [1, 1, 1, 1], [1, 1, 1, 0]),
        found(0.3, "plain", [0, 0, 0, 0], [0, 0, 0, 0]),
    ]
    split = SplitResult(NODES[:4], np.ones(4), found(0, "", [1] * 4, [1] * 4), graphs)
    layout = Layout(["a", "b"], ["plain", "robust"], ["pgd"])
    metrics = GraphMetrics(layout, [split], COUPLES[:, :2], Budget(0.2, "20%"))
    assert [metrics.correct("robust", key) for key in ("pgd", "pgd/transfer", "worst")] == [3, 2, 2]
    assert metrics.correct("plain", "worst") == 1
    assert metrics.gain("robust", "worst")["gain"] == 0.25


def test_testing_the_same_nodes_again_does_not_narrow_the_interval():
    right = np.random.RandomState(0).random_sample(400) < 0.7
    once, often = (mean_interval([right] * k, [NODES] * k, COUPLES) for k in (1, 5))
    assert often == pytest.approx(once)
    low, high = wilson(right.sum(), 400)
    assert once[1] == pytest.approx((high - low) / 2, rel=0.1)


def test_agreement_everywhere_still_leaves_doubt():
    assert mean_interval([np.zeros(400)], [NODES], COUPLES)[1] > 0.005


def test_intervals_cover_the_truth_when_neighbours_agree_and_splits_differ():
    draws, covered = np.random.RandomState(0), 0
    for _ in range(300):
        ease = draws.random_sample(200).repeat(2)  # shared by a couple, and by every split
        nodes = [draws.permutation(400)[:320] for _ in range(5)]
        values = [ease[each] < 0.6 + draws.normal(0, 0.03) for each in nodes]
        mean, half = mean_interval(values, nodes, COUPLES)
        covered += abs(mean - 0.6) <= half
    assert 0.93 <= covered / 300 < 1
