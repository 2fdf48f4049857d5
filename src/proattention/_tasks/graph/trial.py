"""One unit of work: every attack on every model, for one split and one budget."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..._models.graph import GraphClassifier, frozen_copy
from ..._reports.records import NO_ANSWER, PLAIN, ROBUST
from ..._runs.task import Meter, Tick
from ..._settings import GRADIENTS, Gradient
from ..._support.draws import Draw
from ..._support.files import Record
from ..._support.kinds import GRAPHS
from ..._support.seeds import derive_seed
from ...attacks._protocol import DIRECT, STRONGER
from ...attacks.graph._flips import NO_FLIPS, AttackContext, Classify, TargetNodes
from ...attacks.graph._named import SWAPS, EdgeAttack
from ...attacks.graph._swaps import swaps
from ...defences._protocol import Defence
from ...defences._stack import put_on_quietly
from ...defences._target import EXACT, Target, afresh, wrapped

SWAP_PASSES, SWAP_ROUNDS_PER_STEP = 2, 2


class GraphCase(NamedTuple):
    position: int
    split: int
    share: float  # of the edges; 0 without an attack
    tested: TargetNodes
    models: Mapping[str, nn.Module]  # the plain one and the baselines


@dataclass(frozen=True)
class GraphExecutor:
    features: Tensor
    stack: Sequence[Defence]
    attacks: Sequence[EdgeAttack]
    blind: Sequence[str]  # models that ignore the edges, so that there is nothing to search for
    steps: int
    seed: int
    device: torch.device

    def __call__(
        self, cases: Iterable[GraphCase], window: int, meter: Meter, tick: Tick
    ) -> Iterator[Record]:
        for case in cases:
            start, started = time.perf_counter(), time.process_time()
            record = GraphTrial(self, case, meter, tick).run()
            meter.seconds += time.perf_counter() - start
            yield record | {"cpu_seconds": round(time.process_time() - started, 1)}

    def targets(self, models: Mapping[str, nn.Module]) -> dict[str, Target]:
        def target(model: nn.Module, stack: Sequence[Defence]) -> Target:
            model = put_on_quietly(frozen_copy(model), stack)
            draw = Draw(self.seed) if any(defence.random for defence in stack) else None
            run = GraphClassifier(model, self.features.to(self.device))
            return wrapped(Target(GRAPHS, model, run, draw=draw), stack)

        plain = {name: target(model, ()) for name, model in models.items()}
        defended = {ROBUST: target(models[PLAIN], self.stack)} if self.stack else {}
        return {PLAIN: plain[PLAIN]} | defended | plain


def metered(target: Target, meter: Meter, tick: Tick = lambda: None) -> Classify:
    def classify(edges: Tensor, weights: Tensor | None) -> Tensor:
        tick()
        with meter.querying(1):
            return target((edges, weights))

    return classify


def allowance(share: float, edges: int) -> int:
    return int(share * edges + 1e-6)


def is_allowed(flips: object, nodes: int, budget: int) -> bool:
    """Whether these are at most `budget` distinct keys of pairs of different nodes."""
    if not isinstance(flips, Tensor) or flips.dtype != torch.long or flips.ndim != 1:
        return False
    ordered = (flips >= 0) & (flips // nodes < flips % nodes)
    return len(flips.unique()) == len(flips) <= budget and bool(ordered.all())


class GraphTrial:
    """Attacks only name the edges to flip. The graphs are built and scored here."""

    def __init__(self, executor: GraphExecutor, case: GraphCase, meter: Meter, tick: Tick) -> None:
        self.executor, self.case, self.meter, self.tick = executor, case, meter, tick
        self.targets = executor.targets(case.models)
        self.budget = allowance(case.share, len(case.tested.edges))
        self.found: list[tuple[Tensor, Record]] = []

    def run(self) -> Record:
        attacks = self.executor.attacks
        exposed = [name for name in self.targets if name not in self.executor.blind]
        for attack in attacks:
            for name in exposed if attack.adapts else [PLAIN]:
                self._search(attack, DIRECT, name)
        for attack in attacks:
            for gradient in GRADIENTS[1:] if attack.needs_gradients and ROBUST in exposed else ():
                self._search(attack, STRONGER, ROBUST, gradient)
        # In the second pass each model may start from what the first found against any other.
        for _ in range(SWAP_PASSES if any(attack.adapts for attack in attacks) else 0):
            for name in exposed:
                resumed = SWAPS._replace(search=partial(swaps, start=self._worst_for(name)))
                self._search(resumed, STRONGER, name, length=SWAP_ROUNDS_PER_STEP)
        return {
            "index": self.case.position,
            "split": self.case.split,
            "budget": self.case.share,
            "clean": self._predictions(NO_FLIPS),
            "graphs": [graph for _, graph in self.found],
        }

    def _search(
        self, attack: EdgeAttack, kind: str, name: str, gradient: Gradient = EXACT, length: int = 1
    ) -> None:
        case, target = self.case, self.targets[name]
        if gradient != EXACT:
            target = replace(target, gradient=gradient)
        # Direct attacks draw the same numbers whichever other attacks and models a run has.
        earlier = sum((g["attack"], g["target"]) == (attack.name, name) for _, g in self.found)
        seed = derive_seed(self.executor.seed, case.split, self.budget, attack.name, earlier)
        draws, before = torch.Generator().manual_seed(seed), self.meter.queries
        classify, steps = metered(target, self.meter, self.tick), length * self.executor.steps
        flips = attack.search(AttackContext(classify, case.tested, self.budget, steps, draws))
        allowed = is_allowed(flips, case.tested.nodes, self.budget)
        flips = flips.sort().values if allowed else NO_FLIPS
        present = case.tested.find(flips)[0]
        graph = {
            "attack": attack.name,
            "search": kind,
            "target": name,
            "gradient": gradient if attack.needs_gradients else None,
            "queries": self.meter.queries - before,
            "rejected": not allowed,
            "added": case.tested.ends(flips[~present]).T.tolist(),
            "removed": case.tested.ends(flips[present]).T.tolist(),
            "predictions": self._predictions(flips),
        }
        self.found.append((flips, graph))

    @torch.no_grad()
    def _predictions(self, flips: Tensor) -> Record:
        found, edges = {}, self.case.tested.flipped(flips)
        for name, target in self.targets.items():
            logits = metered(afresh(target), self.meter)(edges, None)[self.case.tested.victims]
            found[name] = logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER).tolist()
        return found

    def _worst_for(self, name: str) -> Tensor:
        def correct(found: tuple[Tensor, Record]) -> int:
            guesses = torch.tensor(found[1]["predictions"][name])
            return int((guesses == self.case.tested.labels).sum())

        return min(self.found, key=correct)[0]
