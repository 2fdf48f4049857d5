"""Put a graph, its models and the attacks together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._data.graphs import read_graph
from ..._models.graph import frozen_copy
from ..._models.modules import fingerprint
from ..._reports.budgets import Budget, parse_budgets
from ..._reports.findings import Finding, remarks
from ..._reports.metrics import Layout
from ..._reports.records import PLAIN, ROBUST, UNITS, ExampleRecord
from ..._reports.summary import Summary, summarise
from ..._runs.comparison import Comparison
from ..._runs.request import Request
from ..._runs.task import Read, Task, latencies
from ..._support.devices import choose_device
from ..._support.errors import InputError
from ..._support.kinds import GRAPHS
from ...attacks._registry import choose_attacks
from ...attacks.graph._flips import NO_FLIPS, TargetNodes
from ...attacks.graph._named import EdgeAttack
from ...defences._attention import ProAttention
from ...defences._registry import DefenceChoice
from ...defences._target import EXACT, Target
from .metrics import GraphMetrics, gather, graph_findings, node_records
from .splits import SplitModels, check_entries, choose_splits, untrained
from .trial import GraphCase, GraphExecutor, allowance

DEFAULT_BUDGET, DEFAULT_STEPS = "10%", 100
UNIT = "share of edges flipped"
_PROBES = 50


class GraphTask(Task):
    name = GRAPHS
    identifying = ("task", "seed", "limit", "attacks")
    stores = UNITS
    executor: GraphExecutor

    def __init__(self, request: Request, held: ExitStack) -> None:
        option = request.options.get
        attacks = [each.build(request.options) for each in choose_attacks(GRAPHS, request.attacks)]
        entries = check_entries(request.model, request.baselines)
        self.budgets = parse_budgets(option("epsilon", DEFAULT_BUDGET)) if attacks else []
        device = request.place() or _home_of(request.model)
        if device.type == "mps":  # it has no float64, which weighting the edges needs
            request = replace(request, device=(device := torch.device("cpu")))
        graph = read_graph(request.data, **request.given("label_column", "subset", "encoding"))
        _check_budgets(self.budgets, edges := graph.pairs.shape[1])
        splits, origin = choose_splits(graph, entries, option("splits"), request.seed)
        self.models = SplitModels(
            graph, entries, splits, request.limit, request.seed, device, request.out
        )
        self.tested = [self.models.tested(index) for index in range(len(splits))]
        self.count = len(splits) * max(len(self.budgets), 1)
        self.noun = "split and budget pairs" if attacks else "splits"

        # Untrained networks stand in, so that a bad model or setting shows before any training.
        models = {
            name: untrained(entry, graph) if isinstance(entry, str) else entry
            for name, entry in self.models.entries.items()
        }
        comparison = Comparison(request, held, GRAPHS, frozen_copy(models[PLAIN]), {})
        attends = any(isinstance(defence, ProAttention) for defence in comparison.stack)
        stack = DefenceChoice(comparison.stack, {"gradient": EXACT} if attends else {}).resolve()
        steps = int(option("attack_steps", DEFAULT_STEPS))
        executor = GraphExecutor(graph.features, stack, attacks, (), steps, request.seed, device)
        targets = executor.targets(models)
        self.executor = replace(executor, blind=self._blind(targets, attacks))

        data = {
            "source": graph.name,
            "description": graph.description,
            "rows": len(graph.labels),
            "edges": edges,
            "evaluated": len(torch.cat([each.victims for each in self.tested]).unique()),
            "splits": origin,
        }
        self.describe(
            comparison,
            targets,
            data=data,
            attacks=[
                {"name": a.name, "limits": {"steps": steps} if a.adapts else {}, "substitutes": []}
                for a in attacks
            ],
            shared={"splits": len(splits)},
            identity={
                "models": [
                    [name, entry if isinstance(entry, str) else fingerprint(entry)]
                    for name, entry in self.models.entries.items()
                ],
                "graph": graph.digest(),
                "epsilon": [budget.value for budget in self.budgets],
            },
            findings=[*remarks(graph.warnings), *self._cautions()],
        )
        self.settings |= {"labels": list(graph.classes), "epsilon": [b.label for b in self.budgets]}
        given = self.models.entries.items()  # the others are trained here
        self.loaded = {name: (entry, None) for name, entry in given if not isinstance(entry, str)}
        if isinstance(entries[PLAIN], str):
            self.settings["model"] = entries[PLAIN]
        sizes = [f"{b.label} ({allowance(b.value, edges):,})" for b in self.budgets]
        self.notes.append(Finding("splits", origin=origin))
        self.notes += [Finding("edge_budgets", sizes=sizes)] * bool(sizes)

    def case(self, position: int) -> GraphCase:
        split, step = divmod(position, max(len(self.budgets), 1))
        share = self.budgets[step].value if self.budgets else 0.0
        return GraphCase(position, split, share, self.tested[split], self.models.of_split(split))

    def examples(self, stored: Iterator[Any]) -> Iterable[ExampleRecord]:
        return node_records(self.models.graph, gather(stored, self.tested), self.budgets)

    def summarise(self, read: Read) -> Summary:
        graph, attacks = self.models.graph, self.executor.attacks
        layout = Layout(graph.classes, self.settings["defences"], [a.name for a in attacks], UNIT)
        splits = gather(read(), self.tested)
        budgets: Sequence[Budget | None] = self.budgets or [None]
        by_budget = [GraphMetrics(layout, splits, graph.pairs.numpy(), each) for each in budgets]
        summary = summarise(*by_budget)
        summary.findings += graph_findings(by_budget, attacks, self.executor.blind)
        if attacks and not any(attack.adapts for attack in attacks):
            summary.headline.append(Finding("only_random_edges"))
        summary.sections["latency_ms"] = self._latency()
        return summary

    def _latency(self) -> dict[str, float]:
        """For a whole pass over the clean graph."""

        def run(target: Target, graphs: Sequence[Any]) -> None:
            replace(target, run=target.run.afresh)(*graphs)

        targets = self.executor.targets(self.models.of_split(len(self.tested) - 1))
        timed = {name: partial(run, target) for name, target in targets.items()}
        return latencies(timed, [(self.tested[0].flipped(NO_FLIPS), None)])

    def _blind(self, targets: Mapping[str, Target], attacks: Sequence[EdgeAttack]) -> list[str]:
        """The models that ignore the edges. The defended one may only be masking them."""
        gradients = any(attack.needs_gradients for attack in attacks)
        facts = self.tested[0], len(self.models.graph.classes), gradients
        blind = [name for name, target in targets.items() if not reads_edges(name, target, *facts)]
        if PLAIN in blind:
            raise InputError(
                "the model ignores the edges that it is given, so no attack can reach it"
            )
        return [name for name in blind if name != ROBUST]

    def _cautions(self) -> Iterator[Finding]:
        models = self.models
        if not models.graph.splits and not len(models.splits[0].train):
            yield Finding("no_test_mask")
        if models.limit and models.limit < len(models.splits[0].test):
            yield Finding("few_victims", count=int(models.limit))


def _home_of(model: nn.Module) -> torch.device:
    return next((weight.device for weight in model.parameters()), choose_device("cpu"))


def _check_budgets(budgets: Sequence[Budget], edges: int) -> None:
    for budget in budgets:
        if budget.value > 1:
            raise InputError(
                f"for a graph, epsilon is a share of the edges, such as 10%; got {budget.label}"
            )
        if not allowance(budget.value, edges):
            raise InputError(f"epsilon {budget.label} of {edges:,} edges is less than one edge")


def reads_edges(
    name: str, target: Target, tested: TargetNodes, classes: int, gradients: bool
) -> bool:
    """Whether edges matter to a model. Raises if the attacks could not reach them."""
    draws = torch.Generator().manual_seed(0)
    probes = tested.keys(*torch.randint(tested.nodes, (2, _PROBES), generator=draws)).unique()
    clean = _first_pass(name, target, tested)
    if clean.shape[1] < classes:
        raise InputError(f"the {name} model has {clean.shape[1]} outputs for {classes} classes")
    if not clean.isfinite().any():
        raise InputError(f"the {name} model's output on the clean graph is not a number")
    # A model may prune unlikely edges such as the probes, so its real ones are taken away too.
    if all(
        torch.equal(clean, target((tested.flipped(flips), None)))
        for flips in (probes, tested.edges[1:])
    ):
        return False
    if gradients and not _follows_weights(target, tested, probes, clean):
        layers = ", ".join(target.run.weighted.unreached[:5]) or "its own code, or randomness"
        raise InputError(
            f"gradients cannot reach the edges of the {name} model, because of {layers}. "
            "Use the attack 'swaps', which needs none."
        )
    return True


def _first_pass(name: str, target: Target, tested: TargetNodes) -> Tensor:
    try:
        return target((tested.flipped(NO_FLIPS), None))
    except (TypeError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"the {name} model must run as model(x, edge_index) or model(data), on "
            f"{target.run.features.shape[1]:,} features: {error}"
        ) from error


@torch.enable_grad()
def _follows_weights(target: Target, tested: TargetNodes, probes: Tensor, clean: Tensor) -> bool:
    """Whether edges of weight 0 leave the output alone, and still have a gradient."""
    if target.run.weighted.unreached:
        return False
    relaxed = target(tested.relaxed(probes, torch.zeros(len(probes), requires_grad=True)))
    rounding = max(1e-2, 8 * torch.finfo(target.run.features.dtype).eps) * clean.nan_to_num().std()
    return relaxed.requires_grad and not ((relaxed - clean).abs() > rounding).any()
