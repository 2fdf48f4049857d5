"""Where the figures of a run on a graph could mislead."""

from collections.abc import Iterator, Sequence

from ..._reports.findings import Finding
from ..._reports.metrics import CLEAN, WORST
from ..._reports.records import PLAIN, ROBUST
from ...attacks._protocol import STRONGER
from ...attacks.graph._named import SWAPS, EdgeAttack
from .metrics import GraphMetrics

UNFINISHED = 0.02
NEAR_CHANCE = 0.1  # of the way from chance to every node right


def graph_findings(
    by_budget: Sequence[GraphMetrics], attacks: Sequence[EdgeAttack], blind: Sequence[str]
) -> Iterator[Finding]:
    last = by_budget[-1]
    graphs = [graph for split in last.splits for graph in split.graphs]
    for attack in dict.fromkeys(graph["attack"] for graph in graphs if graph["rejected"]):
        yield Finding("over_budget", attack=attack)
    chance = 1 / len(set(last.splits[0].labels.tolist()))
    if chance < 1 and last.share(PLAIN, CLEAN) < chance + NEAR_CHANCE * (1 - chance):
        yield Finding("near_chance")
    if len(last.splits) == 1:
        yield Finding("one_split")
    if any(each.adapts for each in attacks):
        yield from _about_convergence(last)
    for name in blind[:1] if attacks and ROBUST in last.defences else ():
        ahead = [m.budget for m in by_budget if m.correct(name, WORST) > m.correct(ROBUST, WORST)]
        if labels := [budget.label for budget in ahead if budget]:
            accuracy = last.share(name, CLEAN)
            yield Finding("edges_ignored", defence=name, budgets=labels, accuracy=accuracy)


def _about_convergence(metrics: GraphMetrics) -> Iterator[Finding]:
    """Compare the last pass of swaps with the graphs that it could start from."""
    for name in (name for name in metrics.defences if name in (PLAIN, ROBUST)):
        fall = 0
        for split in metrics.splits:
            graphs = [graph for graph in split.graphs if graph["budget"] == metrics.size]
            counts = [int(split.right(graph, name).sum()) for graph in graphs]
            kinds = [(graph["attack"], graph["search"], graph["target"]) for graph in graphs]
            last = max(i for i, kind in enumerate(kinds) if kind == (SWAPS.name, STRONGER, name))
            fall += min(counts[:last]) - counts[last]
        if fall > UNFINISHED * metrics.n:
            yield Finding("unconverged", defence=name, points=100 * fall / metrics.n)
