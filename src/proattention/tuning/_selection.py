"""Choose among the fitted settings on the validation rows. The plain model is always a choice."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._config import Config
from .._reports.metrics import TRANSFER, WORST
from .._support.errors import import_extra
from .._support.files import Record
from ..attacks._protocol import DIRECT
from ..defences._stack import disabled
from . import _method
from ._parameters import OFF, FittedChoice, Parameters, Values
from ._problem import Goal, Problem, Setting

# Shares of the time for choosing, by which each stage is over.
CLEAN_BY, ATTACKS_BY, TRIALS_BY = 0.04, 0.45, 0.65
STAGES = 3
LADDER = (1.0, 0.8, 0.6, 0.4, 0.2)  # how much of the way from the plain model is kept
TIE = 1e-6  # of an accuracy, for each unit of cost: it never outweighs one row

Candidate = FittedChoice | Config | None  # fitted settings, fixed ones, or the plain model


def import_optuna() -> ModuleType:
    return import_extra("optuna", "tune", "Tuning")


class Selected(NamedTuple):
    config: Config | None  # None is the plain model
    validation: Record


class Selection:
    def __init__(
        self,
        problem: Problem,
        parameters: Parameters,
        snapshots: list[Values],
        goal: Goal,
        setting: Setting,
    ) -> None:
        self.problem, self.parameters, self.snapshots = problem, parameters, snapshots
        self.goal, self.setting = goal, setting
        minutes = goal.minutes or math.inf
        self._seconds, self._start = 60 * minutes * _method.CHOOSING_SHARE, time.monotonic()
        self._clean: dict[Candidate, list[np.ndarray]] = {}  # for each part in use
        self._finds: dict[Candidate, list[Any]] = {}  # for each attacked part

    def run(self, fixed: Sequence[Config]) -> Selected:
        with self.setting.progress.counting(0, STAGES, "stages of choosing"):
            return self._decide(self._finalists(fixed))

    def _finalists(self, fixed: Sequence[Config]) -> list[FittedChoice | Config]:
        self._measure_plain()
        whole = self.parameters.whole(len(self.snapshots) - 1)
        ladder = [whole._replace(kept=kept) for kept in LADDER]
        first = next((choice for choice in ladder if self._excess(choice) <= 0), ladder[-1])
        for part in range(len(self._clean[None])):
            if part and self._spent() > ATTACKS_BY:
                break
            self._attack(None, part)
            self._attack(first, part)
        self._finish_stage()
        finalists: list[FittedChoice | Config] = [first]
        others: list[FittedChoice | Config] = [*fixed, *self._search(first)[: _method.FINALISTS]]
        self._finish_stage()
        # A pool flatters whatever it was not aimed at, so each finalist is attacked itself.
        for choice in others:
            if self._spent() < 1 and self._excess(choice) <= 0:
                finalists.append(choice)
                for part in range(len(self._finds[None])):
                    self._attack(choice, part)
        self._finish_stage()
        return finalists

    def _finish_stage(self) -> None:
        self.setting.progress.advance(1, self.setting.meter.queries)

    def _spent(self) -> float:
        return (time.monotonic() - self._start) / self._seconds

    @contextmanager
    def _applied(self, choice: Candidate) -> Iterator[None]:
        self.setting.tick()
        if choice is None:
            with disabled(self.problem.model):
                yield
        else:
            self.parameters.apply(self._config(choice))
            yield

    def _config(self, choice: FittedChoice | Config) -> Config:
        if isinstance(choice, Config):
            return choice
        return self.parameters.config(self.snapshots[choice.snapshot], choice)

    def _measure_plain(self) -> None:
        """This decides how many rows there is time for."""
        rows = self._clean[None] = []
        with self._applied(None):
            for part in range(self.problem.parts):
                if not part or self._spent() < CLEAN_BY:
                    rows.append(self.problem.clean(part))

    def _right(self, choice: Candidate) -> list[np.ndarray]:
        if choice not in self._clean:
            with self._applied(choice):
                self._clean[choice] = list(map(self.problem.clean, range(len(self._clean[None]))))
        return self._clean[choice]

    def _excess(self, choice: FittedChoice | Config) -> float:
        """The clean accuracy lost beyond the allowance."""
        plain, own = (np.concatenate(self._right(each)).mean() for each in (None, choice))
        return round(float(plain - own) - self.goal.max_clean_loss / 100, 9)

    def _attack(self, choice: Candidate, part: int) -> None:
        if choice is not None and self.goal.attacker == TRANSFER:
            return
        standing = self._right(choice)[part]
        with self._applied(choice):
            if self.goal.attacker == WORST:
                standing = self.problem.survivors(part, standing, self._pooled(part))
            found = self.problem.attack(part, standing, plain=choice is None)
        self._finds.setdefault(choice, []).append(found)

    def _pooled(self, part: int) -> list[Any]:
        return [finds[part] for finds in self._finds.values() if part < len(finds)]

    def _survivors(self, choice: Candidate) -> np.ndarray:
        own = self._finds.get(choice) if self.goal.attacker == DIRECT else None
        right = self._right(choice)[: len(self._finds[None])]
        with self._applied(choice):
            parts = [
                self.problem.survivors(part, rows, [own[part]] if own else self._pooled(part))
                for part, rows in enumerate(right)
            ]
        return np.concatenate(parts)

    def _worth(self, choice: FittedChoice) -> float:
        """Below 0 if it loses too much clean accuracy."""
        if (excess := self._excess(choice)) > 0:
            return -1 - excess
        return float(self._survivors(choice).mean()) + TIE / (1 + choice.cost)

    def _search(self, first: FittedChoice) -> list[FittedChoice]:
        """The other choices that do better than `first` on the pool, the best first."""
        optuna, worths = import_optuna(), dict[FittedChoice, float]()
        starts = list(dict.fromkeys(self._starts(first)))
        with _quiet(optuna):
            sampler = optuna.samplers.TPESampler(
                seed=self.goal.seed % 2**32, n_startup_trials=len(starts), multivariate=True
            )
            search = optuna.create_study(direction="maximize", sampler=sampler)
            for start in starts:
                steps = {f"layer {index}": each for index, each in enumerate(start.steps)}
                search.enqueue_trial(
                    {"snapshot": start.snapshot, "tenths": round(10 * start.kept)} | steps
                )
            for _ in range(len(starts) + _method.TRIALS):
                if worths and self._spent() > TRIALS_BY:
                    break
                choice = self._suggested(trial := search.ask())
                if choice not in worths:
                    worths[choice] = self._worth(choice) if choice.cost else -2.0
                search.tell(trial, worths[choice])
        better = [choice for choice, worth in worths.items() if worth > max(worths[first], 0)]
        return sorted(better, key=worths.__getitem__, reverse=True)

    def _starts(self, first: FittedChoice) -> Iterator[FittedChoice]:
        """Likely choices, since there is time for few trials."""
        yield first
        for most in (0, 1):
            yield first._replace(steps=tuple(min(steps, most) for steps in first.steps))
        yield first._replace(kept=max(round(first.kept - 0.2, 1), LADDER[-1]))
        yield first._replace(snapshot=max(first.snapshot - 1, 0))
        if len(first.steps) > 1:
            yield first._replace(steps=(*first.steps[:-1], OFF))

    def _suggested(self, trial: Any) -> FittedChoice:
        layers = range(len(self.parameters.layers))
        return FittedChoice(
            trial.suggest_int("snapshot", 0, len(self.snapshots) - 1),
            trial.suggest_int("tenths", round(10 * LADDER[-1]), 10) / 10,
            tuple(
                trial.suggest_int(f"layer {index}", OFF, self.parameters.steps) for index in layers
            ),
        )

    def _decide(self, finalists: list[FittedChoice | Config]) -> Selected:
        """The best finalist, if it leads the plain model."""
        plain = self._survivors(None)
        survivors = {each: self._survivors(each) for each in finalists if self._excess(each) <= 0}
        best = _best(survivors)
        record = {"rows": len(np.concatenate(self._clean[None])), "attacked": len(plain)}
        figures = {"plain": self._figures(None, plain), "best": None}
        if best is None:
            return Selected(None, record | figures)
        origin = best._asdict() if isinstance(best, FittedChoice) else {"fixed": True}
        figures["best"] = self._figures(best, survivors[best]) | origin
        lead = int(survivors[best].sum()) - int(plain.sum())
        leads = lead >= _method.LEAST_LEAD
        return Selected(self._config(best) if leads else None, record | figures)

    def _figures(self, choice: Candidate, survivors: np.ndarray) -> Record:
        clean = np.concatenate(self._right(choice))
        return {"clean": float(clean.mean()), "attacked": float(survivors.mean())}


def _cost(choice: FittedChoice | Config) -> float:
    return choice.cost if isinstance(choice, FittedChoice) else math.inf


def _best(survivors: dict[FittedChoice | Config, np.ndarray]) -> FittedChoice | Config | None:
    """The first, unless another is clearly better, or right on the same rows and cheaper.

    The others were picked for doing well on these few rows, so a small lead is most likely luck.
    """
    if not survivors:
        return None
    first = next(iter(survivors.values()))

    def may_win(rows: np.ndarray) -> bool:
        lead, differ = int(rows.sum()) - int(first.sum()), int((rows != first).sum())
        return not differ or lead > math.sqrt(differ)

    entrants = [each for each, rows in survivors.items() if may_win(rows)]
    return max(entrants, key=lambda each: (survivors[each].sum(), -_cost(each)))


@contextmanager
def _quiet(optuna: ModuleType) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)
