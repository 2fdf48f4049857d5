"""From the graphs that were found to figures, findings and a record for each test node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from ..._data.graphs import Graph
from ..._reports.budgets import Budget
from ..._reports.findings import Finding
from ..._reports.intervals import mean_interval
from ..._reports.metrics import CLEAN, WORST, Layout, Metrics
from ..._reports.records import (
    NO_ANSWER,
    PLAIN,
    ROBUST,
    ExampleRecord,
    Outcome,
    WorstCase,
    example_record,
    outcome,
)
from ..._support.files import Record
from ...attacks._protocol import DIRECT, STRONGER
from ...attacks.graph._flips import TargetNodes
from ...attacks.graph._named import SWAPS, EdgeAttack

UNFINISHED = 0.02
NEAR_CHANCE = 0.1  # of the way from chance to every node right


class SplitResult(NamedTuple):
    nodes: np.ndarray
    labels: np.ndarray
    clean: Record  # shaped like a found graph, with no flips
    graphs: list[Record]

    def right(self, graph: Record, defence: str) -> np.ndarray:
        return graph["predictions"][defence] == self.labels

    def within(self, budget: float) -> list[Record]:
        return [graph for graph in self.graphs if graph["budget"] <= budget]

    def chosen(self, defence: str, key: str, budget: float) -> Record:
        """The one graph that a figure is for.

        The attacker has to pick a single graph for all nodes. Counting a node as lost to any graph
        that fools it would grant the attacker the sum of all their budgets.
        """
        if key == CLEAN:
            return self.clean
        if key == WORST:
            graphs = [self.clean, *self.within(budget)]
            return min(graphs, key=lambda graph: self.right(graph, defence).sum())
        attack, _, transferred = key.partition("/")
        direct = {
            graph["target"]: graph
            for graph in self.graphs
            if (graph["attack"], graph["search"], graph["budget"]) == (attack, DIRECT, budget)
        }
        # There is no search of its own if the attack or the model ignores the other.
        return direct[PLAIN] if transferred else direct.get(defence, direct[PLAIN])


def gather(units: Iterable[Record], tested: Sequence[TargetNodes]) -> list[SplitResult]:
    results = [SplitResult(t.victims.numpy(), t.labels.numpy(), {}, []) for t in tested]
    for unit in units:
        result = results[unit["split"]]
        result.clean.update(predictions=_arrays(unit["clean"]))
        for graph in unit["graphs"]:
            flips = np.array(graph.pop("added") + graph.pop("removed"), dtype=np.int64)
            read = {"flips": flips, "predictions": _arrays(graph["predictions"])}
            result.graphs.append(graph | read | {"budget": unit["budget"]})
    return results


def _arrays(predictions: Record) -> dict[str, np.ndarray]:
    return {name: np.array(guesses, dtype=np.int32) for name, guesses in predictions.items()}


class GraphMetrics(Metrics):
    """The figures at one budget."""

    def __init__(
        self,
        layout: Layout,
        splits: Sequence[SplitResult],
        pairs: np.ndarray,
        budget: Budget | None,
    ) -> None:
        super().__init__(layout, (), budget)
        self.splits, self.pairs, self.size = splits, pairs, budget.value if budget else 0.0
        self.n = sum(len(split.nodes) for split in splits)
        for split in splits:
            for name in self.defences:
                guesses = np.stack([g["predictions"][name] for g in (split.clean, *split.graphs)])
                self.not_numbers[name] += int((guesses == NO_ANSWER).any(0).sum())

    @property
    def distinct(self) -> int:
        return len(np.unique(np.concatenate([split.nodes for split in self.splits])))

    def right(self, defence: str, key: str) -> list[np.ndarray]:
        return [s.right(s.chosen(defence, key, self.size), defence) for s in self.splits]

    def correct(self, defence: str, key: str) -> int:
        return sum(int(right.sum()) for right in self.right(defence, key))

    def accuracy(self, defence: str, key: str) -> Record:
        return self._estimate("accuracy", self.right(defence, key), least=0.0)

    def gain(self, defence: str, key: str) -> Record:
        both = zip(self.right(defence, key), self.right(PLAIN, key), strict=True)
        return self._estimate("gain", [own.astype(int) - plain for own, plain in both], least=-1.0)

    def _estimate(self, name: str, values: list[np.ndarray], least: float) -> Record:
        mean, half = mean_interval(values, [split.nodes for split in self.splits], self.pairs)
        ends = {"low": max(mean - half, least), "high": min(mean + half, 1.0)}
        return {name: mean, **ends, "by_split": [float(each.mean()) for each in values]}

    def _effort(self, defence: str, attack: str) -> Record:
        before, after = (np.concatenate(self.right(defence, key)) for key in (CLEAN, attack))
        graphs = [split.chosen(defence, attack, self.size) for split in self.splits]
        return {
            "success_rate": float(1 - after[before].mean()) if before.any() else None,
            "queries": float(np.mean([g["queries"] * (g["target"] == defence) for g in graphs])),
            "changed": float(np.mean([len(graph["flips"]) for graph in graphs])),
        }


def node_records(
    graph: Graph, splits: Sequence[SplitResult], budgets: Sequence[Budget]
) -> Iterator[ExampleRecord]:
    each = (_records_of(graph, index, split, budgets) for index, split in enumerate(splits))
    for index, record in enumerate(chain.from_iterable(each)):
        yield record | {"index": index}


def _records_of(
    graph: Graph, index: int, split: SplitResult, budgets: Sequence[Budget]
) -> Iterator[ExampleRecord]:
    """A node's attempts are each model's worst graphs, where those fool that model on it."""
    names = list(split.clean["predictions"])
    worst = {(b, name): split.chosen(name, WORST, b.value) for b in budgets for name in names}
    touches = {key: Counter(np.ravel(g.get("flips", ())).tolist()) for key, g in worst.items()}

    def answer(found: Record, name: str, place: int) -> Outcome:
        guess = int(found["predictions"][name][place])
        return outcome(guess, int(split.labels[place]), graph.classes)

    for place, node in enumerate(split.nodes.tolist()):
        clean = {name: answer(split.clean, name, place) for name in names}
        input = {"split": index, "node": graph.ids[node]}
        record = example_record(0, node, input, graph.classes[split.labels[place]], clean)
        attempts: list[Any] = [
            {key: found[key] for key in ("attack", "search", "target")}
            | budget.columns()
            | {"changed": touches[budget, name][node], "outcomes": {name: result}}
            for (budget, name), found in worst.items()
            if clean[name]["correct"] and not (result := answer(found, name, place))["correct"]
        ]
        record["attempts"] = attempts
        if budgets:
            last = {name: answer(worst[budgets[-1], name], name, place) for name in names}
            record["worst"] = cast(dict[str, WorstCase], last)
        yield record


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
