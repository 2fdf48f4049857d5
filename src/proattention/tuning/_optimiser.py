"""Fit the parameters by gradient on attacked rows, for a time or for a number of steps."""

import time
from collections.abc import Callable
from random import Random

import torch
from torch import Tensor

from .._runs.folder import Checkpoint, adam_state
from . import _method
from ._parameters import Parameters, Values
from ._problem import Batch, Goal, Problem, Setting

SECONDS_BETWEEN_SAVES = 30.0
SCALE = "log scale"  # of the margins in the loss


class Optimiser:
    def __init__(
        self, problem: Problem, parameters: Parameters, goal: Goal, setting: Setting
    ) -> None:
        self.problem, self.parameters, self.goal, self.setting = problem, parameters, goal, setting
        self.values = {name: x.requires_grad_() for name, x in parameters.plain().items()}
        self.fitted = self.values | {SCALE: torch.zeros(1, requires_grad=True)}
        groups = [{"params": [x]} for x in self.fitted.values()]
        self.optimiser = torch.optim.Adam(groups, betas=_method.BETAS)
        self.snapshots: list[Values] = []
        self.step, self.seconds = 0, 0.0
        self._recent: list[list[float]] = []  # each batch's accuracies since the last snapshot

    @property
    def _budget(self) -> tuple[float, float]:
        """What is spent, and what may be."""
        if self.goal.descent_steps is not None:
            return self.step, self.goal.descent_steps
        assert self.goal.minutes is not None
        return self.seconds, 60 * self.goal.minutes * (1 - _method.CHOOSING_SHARE)

    @property
    def done(self) -> float:
        spent, allowed = self._budget
        return min(spent / allowed, 1.0)

    def run(self, keep: Callable[[Checkpoint], None]) -> None:
        """Afterwards `snapshots` is empty only if there was no row to learn from."""
        _, meter, progress = self.setting
        noun = "seconds of fitting" if self.goal.minutes else "steps of fitting"
        began, kept = time.monotonic() - self.seconds, time.monotonic()
        with progress.counting(int(self._budget[0]), int(self._budget[1]), noun):
            while self.done < 1 and self._take_step():
                before = int(self._budget[0])
                self.step, self.seconds = self.step + 1, time.monotonic() - began
                progress.advance(int(self._budget[0]) - before, meter.queries)
                if self.done * _method.SNAPSHOTS >= len(self.snapshots) + 1:
                    self._take_snapshot()
                if self.done < 1 and time.monotonic() - kept >= SECONDS_BETWEEN_SAVES:
                    keep(self.save())
                    kept = time.monotonic()
        keep(self.save())

    def _take_step(self) -> bool:
        self.parameters.apply(self.parameters.config(self.values, self.parameters.whole()))
        rng, growing = Random(f"{self.goal.seed} {self.step}"), self.done < _method.GROWING_SHARE
        batch = self.problem.next_batch(self.step, rng, growing)
        if batch is None:
            return False
        for value, gradient in zip(self.fitted.values(), self._gradients(batch), strict=True):
            value.grad = gradient.nan_to_num(0.0, 0.0, 0.0)
        torch.nn.utils.clip_grad_norm_(self.values.values(), _method.LONGEST_GRADIENT)
        for name, group in zip(self.fitted, self.optimiser.param_groups, strict=True):
            rate = _method.SCALE_RATE if name == SCALE else _method.PARAMETERS[name].rate
            group["lr"] = rate * _method.pace(self.done)
        self.optimiser.step()
        for name, value in self.values.items():
            value.detach().clamp_(_method.PARAMETERS[name].low, _method.PARAMETERS[name].high)
        return True

    @torch.enable_grad()
    def _gradients(self, batch: Batch) -> tuple[Tensor, ...]:
        values, log_scale = list(self.fitted.values()), self.fitted[SCALE]
        with self.parameters.learning(self.values):
            margins = batch()
            self._recent.append([float((each > 0).float().mean()) for each in margins])
            if not self.step:
                log_scale.detach().fill_(float(_method.first_log_scale(*margins)))
            loss = _method.loss(margins.attacked.cpu(), margins.clean.cpu(), log_scale)
            # The zero keeps a model that cuts its gradient off from being an error.
            return torch.autograd.grad(loss + 0 * torch.cat(values).sum(), values)

    def _take_snapshot(self) -> None:
        self.snapshots.append({name: x.detach().clone() for name, x in self.values.items()})
        attacked, clean = torch.tensor(self._recent).mean(0).tolist()
        self._recent.clear()
        self.setting.progress.say(
            f"Step {self.step:,}: right on {attacked:.0%} of the recent attacked rows and "
            f"{clean:.0%} of the clean ones. These rows are being fitted."
        )

    def save(self) -> Checkpoint:
        """The pool is left out at the end, as it may be large."""
        pool = self.problem.save() if self.done < 1 else Checkpoint({}, {})
        groups = {"pool": pool.tensors, "values": self.fitted}
        groups |= {f"snapshot {index}": each for index, each in enumerate(self.snapshots)}
        groups |= {f"adam {name}": self.optimiser.state[x] for name, x in self.fitted.items()}
        record = {"step": self.step, "seconds": self.seconds, "snapshots": len(self.snapshots)}
        tensors = {f"{group}/{k}": x.detach() for group in groups for k, x in groups[group].items()}
        return Checkpoint(record | {"pool": pool.position}, tensors)

    def load(self, saved: Checkpoint) -> None:
        def group(name: str) -> Values:
            parts = ((key.partition("/"), x) for key, x in saved.tensors.items())
            return {key: x for (owner, _, key), x in parts if owner == name}

        self.step, self.seconds = saved.position["step"], saved.position["seconds"]
        self.snapshots = [
            {name: group(f"snapshot {index}")[name].view_as(x) for name, x in self.values.items()}
            for index in range(saved.position["snapshots"])
        ]
        for name, value in self.fitted.items():
            value.detach().copy_(group("values")[name].view_as(value))
            if self.step:
                self.optimiser.state[value] = adam_state(group(f"adam {name}"), value)
        if self.done < 1:
            self.problem.load(Checkpoint(saved.position["pool"], group("pool")))
