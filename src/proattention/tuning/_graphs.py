"""Node classification as a problem for the tuner. It never reads a test node's label."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from random import Random

import numpy as np
import torch
from torch import Tensor, nn

from .._adapters.install import differentiated
from .._models.graph import GraphClassifier, frozen_copy
from .._reports.metrics import TRANSFER, WORST
from .._reports.records import PLAIN
from .._runs.folder import Checkpoint
from .._runs.request import Request
from .._settings import GRADIENTS, Gradient
from .._support.errors import InputError
from .._support.kinds import GRAPHS
from .._support.seeds import derive_seed, shuffled
from .._tasks.graph.task import GraphTask
from .._tasks.graph.trial import allowance, metered
from ..attacks.graph._flips import NO_FLIPS, AttackContext, Classify, TargetNodes
from ..attacks.graph._named import SWAPS, EdgeAttack
from ..attacks.graph._swaps import swaps
from ..defences._stack import disabled
from ..defences._target import EXACT, Target
from . import _method
from ._problem import LEAST_LEFT, Batch, Goal, Margins, Problem, Setting, usual_holdout


class GraphProblem(Problem):
    parts = 1  # all nodes share one attacked graph

    def __init__(self, task: GraphTask, goal: Goal, setting: Setting) -> None:
        self.models, self.goal, self.setting = task.models, goal, setting
        self.executor, self.share = task.executor, task.budgets[-1].value
        tested, limit = len(self.models.splits[0].test), self.models.limit
        held_out = min(goal.holdout or (usual_holdout(limit) if limit else tested), tested)
        fit, validation = self._known_nodes(limit and max(limit - held_out, 0))
        self.fit, self.validation = self._tested(fit), self._tested(validation)
        self.used = frozenset[Hashable](torch.cat((fit, validation)).tolist())
        self.counts = {"fit": len(fit), "validation": len(validation)}
        self.counts |= {"held_out": held_out, "duplicates": 0}
        self.pool: list[Tensor] = []  # of flips: the plain model's first, then the latest

    @staticmethod
    def prepare(request: Request, goal: Goal) -> Request:
        """Settings suit the one network that they were fitted to, so there is one split."""
        return replace(request, options={**request.options, "splits": 1})

    @staticmethod
    def row_keys(task: GraphTask) -> Iterator[Hashable]:
        return iter(task.models.tested(0).victims.tolist())

    def _known_nodes(self, most: int | None) -> tuple[Tensor, Tensor]:
        """A model knows its training nodes by heart, so others make the choice if they can."""
        train, validation, test = self.models.splits[0]
        validation = validation[~torch.isin(validation, train)]
        parts = (nodes[shuffled(len(nodes), self.goal.seed)] for nodes in (validation, train))
        known = torch.cat(list(parts))
        known = known[~torch.isin(known, test)][:most]
        if len(known) < LEAST_LEFT:
            raise InputError(
                f"too few nodes to tune on: {len(known)} are marked for training or validation "
                "and within --limit, and test nodes are never used. Give the data such masks."
            )
        shared = len(validation) if len(validation) >= LEAST_LEFT else len(known)
        count = min(shared, len(known)) // 2
        return known[count:], known[:count]

    def _tested(self, nodes: Tensor) -> TargetNodes:
        graph = self.models.graph
        return TargetNodes(len(graph.labels), graph.pairs, nodes, graph.labels[nodes])

    @cached_property
    def network(self) -> nn.Module | None:  # type: ignore[override]
        is_built_in = isinstance(self.models.entries[PLAIN], str)
        return self.models.of_split(0)[PLAIN] if is_built_in else None

    @cached_property
    def model(self) -> nn.Module:  # type: ignore[override]
        """Made on demand, as a network is only trained once its folder has been checked."""
        return frozen_copy(self.models.of_split(0)[PLAIN]).to(self.executor.device)

    @cached_property
    def _classify(self) -> Classify:
        run = GraphClassifier(self.model, self.executor.features.to(self.executor.device))
        return metered(Target(GRAPHS, self.model, run), self.setting.meter)

    def calibrate(self) -> None:
        self._classify(self.fit.flipped(NO_FLIPS), None)

    def next_batch(self, step: int, rng: Random, growing: bool) -> Batch:
        attacker, attacks = self.goal.attacker, self.executor.attacks
        if step % _method.STEPS_BETWEEN_GRAPHS == 0:
            turn = step // _method.STEPS_BETWEEN_GRAPHS
            # Every gradient takes its turn, or the parameters would learn to spoil one of them.
            gradient = None if attacker == TRANSFER else GRADIENTS[turn % len(GRADIENTS)]
            steps = min(self.executor.steps, _method.EDGE_STEPS)
            found = self._search(rng.choice(attacks), self.fit, gradient, steps, step)
            kept = self.pool[:1] if attacker == WORST else []  # at step 0 the model is plain
            self.pool = kept + [*self.pool[len(kept) :], found][-_method.GRAPHS_KEPT :]
        return partial(self._margins, rng.choice(self.pool))

    def _search(
        self,
        attack: EdgeAttack,
        nodes: TargetNodes,
        gradient: Gradient | None,
        steps: int,
        turn: int,
    ) -> Tensor:
        """Few nodes get their share of the budget, so each is as exposed as a test node will be."""
        edges = allowance(self.share, len(nodes.edges))
        budget = min(max(edges * len(nodes.victims) // self.counts["held_out"], 1), edges)
        draws = torch.Generator().manual_seed(derive_seed(self.goal.seed, "tuning", turn))
        self.setting.tick()
        with differentiated(self.model, gradient) if gradient else disabled(self.model):
            return attack.search(AttackContext(self._classify, nodes, budget, steps, draws))

    def _margins(self, flips: Tensor) -> Margins:
        graphs = (self.fit.flipped(each) for each in (flips, NO_FLIPS))
        return Margins(*(self.fit.margins(self._classify(edges, None)) for edges in graphs))

    def save(self) -> Checkpoint:
        return Checkpoint({}, {str(index): flips for index, flips in enumerate(self.pool)})

    def load(self, saved: Checkpoint) -> None:
        self.pool = [saved.tensors[str(index)] for index in range(len(saved.tensors))]

    def close(self) -> None:
        self.pool = []

    def clean(self, part: int) -> np.ndarray:
        return self._right(NO_FLIPS)

    def attack(self, part: int, standing: np.ndarray, plain: bool) -> list[Tensor]:
        search = partial(self._search, nodes=self.validation, steps=self.executor.steps, turn=-1)
        thorough = self.goal.attacker == WORST
        found = []
        for attack in self.executor.attacks:
            gradients = GRADIENTS if thorough and attack.needs_gradients and not plain else [EXACT]
            found += [search(attack, gradient=gradient) for gradient in gradients]
        if thorough and any(attack.adapts for attack in self.executor.attacks):
            start = min(found, key=lambda flips: self._right(flips).sum())
            resumed = SWAPS._replace(search=partial(swaps, start=start))
            found.append(search(resumed, gradient=EXACT))
        return found

    def survivors(
        self, part: int, standing: np.ndarray, finds: Sequence[list[Tensor]]
    ) -> np.ndarray:
        """On the one graph that leaves fewest, as in `evaluate`."""
        left = (standing & self._right(flips) for found in finds for flips in found)
        return min(left, key=np.count_nonzero, default=standing)

    @torch.no_grad()
    def _right(self, flips: Tensor) -> np.ndarray:
        logits = self._classify(self.validation.flipped(flips), None)
        return (self.validation.margins(logits) > 0).numpy()
