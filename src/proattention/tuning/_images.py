"""Image classification as a problem for the tuner."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from random import Random

import numpy as np
import torch
from torch import Tensor

from .._models.batching import Batcher
from .._reports.metrics import TRANSFER, WORST
from .._runs.folder import Checkpoint
from .._runs.request import Request
from .._settings import GRADIENTS, Gradient
from .._support.kinds import IMAGES
from .._tasks.image.runner import Clock, ImageAttackRunner, gradient_at
from .._tasks.image.task import DEFAULT_BUDGETS, ImageTask, read_norm
from ..attacks.graph._flips import margins
from ..attacks.image._protocol import ConfiguredImageAttack, Model
from ..attacks.image._spaces import LINF, Ball
from ..defences._target import EXACT, Target
from . import _method
from ._passes import differentiable, working_copy
from ._problem import Batch, Goal, Margins, Problem, Setting, in_parts, split_rows

MOST_ROWS = 5000  # unless the user gives a limit
POOL_BYTES = 2**28  # beyond this, an image's attack starts anew at each visit
CALIBRATION_IMAGES, BATCHES_IN_MEMORY = 4, 3

Finds = dict[int, Tensor]  # attacked images, by their place in the part


def _digest(task: ImageTask, position: int) -> int:
    return hash(task.case(position).pixels.numpy().tobytes())


class ImageProblem(Problem):
    def __init__(self, task: ImageTask, goal: Goal, setting: Setting) -> None:
        self.task, self.goal, self.executor = task, goal, task.executor
        self.model = working_copy(task.classifier.model)
        self.classify = replace(task.classifier, model=self.model)
        self.clock = Clock(setting.meter, setting.tick)
        budgets = self.executor.plan.budgets
        self.ball = Ball(budgets[-1].value if budgets else 0.0, self.executor.norm)
        self.splits = split_rows(task, partial(_digest, task), goal.holdout, goal.seed)
        self.counts, self.used = self.splits.counts(), self.splits.used
        self._parts = in_parts(self.splits.validation, task.window)
        self.parts = len(self._parts)
        self.entered = self.revisits = 0
        self.changes: dict[str, Tensor] = {}  # by the model aimed at and the position

    @staticmethod
    def prepare(request: Request, goal: Goal) -> Request:
        """The default is the smallest of `evaluate`'s budgets: few models survive the others."""
        norm = read_norm(request.options.get("norm", LINF))
        smallest = DEFAULT_BUDGETS[norm].partition(",")[0]
        limit = request.limit or MOST_ROWS + (goal.holdout or 0)
        return replace(request, limit=limit, options={"epsilon": smallest, **request.options})

    @staticmethod
    def row_keys(task: ImageTask) -> Iterator[Hashable]:
        return map(partial(_digest, task), range(task.count))

    def _batch(self, positions: Sequence[int]) -> tuple[Tensor, Tensor]:
        cases, device = list(map(self.task.case, positions)), self.executor.device
        labels = torch.tensor([case.label for case in cases], device=device)
        return torch.stack([case.pixels for case in cases]).to(device), labels

    def _target(self, gradient: Gradient | None) -> Model:
        """None is the plain model."""
        return Target(IMAGES, self.model, self.classify, paused=not gradient, gradient=gradient)

    def calibrate(self) -> None:
        self.classify(self._batch(self.splits.fit[:CALIBRATION_IMAGES])[0])

    def next_batch(self, step: int, rng: Random, growing: bool) -> Batch:
        positions, attacks = self._next_rows(growing), self.executor.plan.attacks
        images, labels = self._batch(positions)
        # Every gradient takes its turn, or the parameters would learn to spoil one of them.
        gradients: list[Gradient | None] = [*GRADIENTS, *[None] * (self.goal.attacker == WORST)]
        gradient = None if self.goal.attacker == TRANSFER else rng.choice(gradients)
        attack, size = attacks[step % len(attacks)], self.task.window
        pieces = zip(in_parts(positions, size), images.split(size), labels.split(size), strict=True)
        attacked = torch.cat([self._visit(attack, gradient, *piece, rng) for piece in pieces])
        clean = max(round(_method.CLEAN_SHARE * len(positions)), 1)
        return partial(self._margins, attacked, images[:clean], labels)

    def _next_rows(self, growing: bool) -> list[int]:
        fit, size = self.splits.fit, _method.IMAGE_BATCH
        if (growing or not self.entered) and self.entered < len(fit):
            start, self.entered = self.entered, min(self.entered + size, len(fit))
            return fit[start : self.entered]
        start, self.revisits = self.revisits, self.revisits + size
        return [fit[turn % self.entered] for turn in range(start, start + min(size, self.entered))]

    def _visit(
        self, attack: ConfiguredImageAttack, gradient: Gradient | None,
        positions: Sequence[int], images: Tensor, labels: Tensor, rng: Random,
    ) -> Tensor:  # fmt: skip
        """A few more steps from where the last visit ended; or the attack's own whole search."""
        if attack.space is not None or attack.steps < 2:
            return self._search(attack, gradient, images, labels, rng.getrandbits(32))
        keys = [f"{'current' if gradient else 'plain'} {position}" for position in positions]
        starts = self.ball.random(images, _generators(rng.getrandbits(32), len(images)))
        for row, key in enumerate(keys):
            if key in self.changes:
                starts[row] = images[row] + self.changes[key].to(images)
        attacked = self.ball.project(images, starts)
        for _ in range(_method.PGD_STEPS):
            with self.clock.querying(len(images)):
                slope = gradient_at(self._target(gradient), attacked, labels)[1].nan_to_num()
            move = _method.PGD_STRIDE * self.ball.radius * self.ball.ascent(slope)
            attacked = self.ball.project(images, attacked + move)
        for key, change in zip(keys, (attacked - images).half().cpu(), strict=True):
            if key in self.changes or len(self.changes) * change.nbytes < POOL_BYTES:
                self.changes[key] = change.clone()
        return attacked

    @torch.no_grad()
    def _search(
        self, attack: ConfiguredImageAttack, gradient: Gradient | None,
        images: Tensor, labels: Tensor, seed: int,
    ) -> Tensor:  # fmt: skip
        space = attack.space or self.ball
        runner = ImageAttackRunner(self._target(gradient), images, labels, space, {}, self.clock)
        attack.search(runner, space, _generators(seed, len(images)))
        return runner.best

    def _margins(self, attacked: Tensor, clean: Tensor, labels: Tensor) -> Margins:
        images, batcher = [*attacked, *clean], Batcher(self.task.window, self.executor.device)
        recompute = len(images) > BATCHES_IN_MEMORY * self.task.window
        logits = differentiable(batcher, self._stacked, images, [1] * len(images), recompute)
        found = margins(logits, torch.cat((labels, labels[: len(clean)])))
        return Margins(found[: len(attacked)], found[len(attacked) :])

    def _stacked(self, images: list[Tensor]) -> Tensor:
        return self._target(EXACT)(torch.stack(images))

    def save(self) -> Checkpoint:
        return Checkpoint({"entered": self.entered, "revisits": self.revisits}, self.changes)

    def load(self, saved: Checkpoint) -> None:
        self.entered, self.revisits = saved.position["entered"], saved.position["revisits"]
        self.changes = saved.tensors

    def close(self) -> None:
        self.changes = {}

    def clean(self, part: int) -> np.ndarray:
        return self._right(*self._batch(self._parts[part]))

    def attack(self, part: int, standing: np.ndarray, plain: bool) -> Finds:
        """For each image, the find that fooled the model, or else the last."""
        images, labels = self._batch(self._parts[part])
        gradients = GRADIENTS if self.goal.attacker == WORST and not plain else (EXACT,)
        rows, found = np.flatnonzero(standing).tolist(), Finds()
        for attack in self.executor.plan.attacks:
            for gradient in gradients if attack.steps else (EXACT,):
                if rows:
                    best = self._search(
                        attack, gradient, images[rows], labels[rows], self.goal.seed + part
                    )
                    found |= dict(zip(rows, best.cpu(), strict=True))
                    rows = list(compress(rows, self._right(best, labels[rows])))
        return found

    def survivors(self, part: int, standing: np.ndarray, finds: Sequence[Finds]) -> np.ndarray:
        labels, standing = self._batch(self._parts[part])[1], standing.copy()
        for found in finds:
            if rows := [row for row in found if standing[row]]:
                images = torch.stack([found[row] for row in rows]).to(self.executor.device)
                standing[rows] = self._right(images, labels[rows])
        return standing

    def _right(self, images: Tensor, labels: Tensor) -> np.ndarray:
        return (margins(self.clock.logits(self._target(EXACT), images), labels) > 0).cpu().numpy()


def _generators(seed: int, count: int) -> list[np.random.Generator]:
    return [np.random.default_rng([seed, row]) for row in range(count)]
