"""Run many trials side by side, and answer their requests in shared batches."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ..._reports.metrics import Layout
from ..._reports.records import ExampleRecord
from ..._runs.task import Case, Meter, Tick
from ...attacks._protocol import ConfiguredAttack
from ...defences._target import Target, afresh
from .cache import Ask, Asking, T
from .stand_ins import StandIn, by_target
from .trial import SEARCH, TextTrial
from .triggers import Triggers


@dataclass(frozen=True)
class TextExecutor:
    labels: Sequence[str]
    targets: Mapping[str, Target]  # the plain model first
    attacks: Sequence[ConfiguredAttack]
    seed: int
    triggers: Triggers | None = None
    stand_ins: Sequence[StandIn] = ()

    def __call__(
        self, cases: Iterable[Case], window: int, meter: Meter, tick: Tick = lambda: None
    ) -> Iterator[ExampleRecord]:
        """Yield each example's record as it finishes, with `window` examples in flight."""
        stand_ins = {
            name: (replace(self.targets[name], run=each.run), each.precision)
            for name, each in by_target(self.stand_ins, self.targets).items()
        }
        shared = self.labels, self.targets, stand_ins, self.attacks
        trials = (TextTrial(*shared, case, self.seed, self.triggers).run() for case in cases)
        searched = {(name, SEARCH): target for name, (target, _) in stand_ins.items()}
        return side_by_side({**self.targets, **searched}, trials, window, meter, tick)

    def layout(self) -> Layout:
        random = [name for name, target in self.targets.items() if target.draw]
        attacks = [attack.name for attack in self.attacks]
        return Layout(self.labels, list(self.targets), attacks, "words changed", random, apart=True)


def side_by_side(
    targets: Mapping[Any, Target],
    trials: Iterator[Asking[T]],
    window: int,
    meter: Meter,
    tick: Tick,
) -> Iterator[T]:
    """Yield what each coroutine returns, as it finishes. Each must ask at least once."""
    waiting: list[tuple[Asking[T], Ask]] = []
    while True:
        start = time.perf_counter()
        waiting += [(trial, next(trial)) for trial in islice(trials, window - len(waiting))]
        if not waiting:
            return
        answers = _answer(targets, [ask for _, ask in waiting], meter)
        answered, waiting = zip(waiting, answers, strict=True), []
        for (trial, _), logits in answered:
            try:
                waiting.append((trial, trial.send(logits)))
            except StopIteration as finished:
                yield finished.value
        meter.seconds += time.perf_counter() - start
        tick()


def _answer(targets: Mapping[Any, Target], asks: Sequence[Ask], meter: Meter) -> list[np.ndarray]:
    start = time.perf_counter()
    answers: dict[int, np.ndarray] = {}
    for name, again in dict.fromkeys((ask.defence, ask.afresh) for ask in asks):
        score = afresh(targets[name]) if again else targets[name]
        own = {i: ask for i, ask in enumerate(asks) if (ask.defence, ask.afresh) == (name, again)}
        shared = {i: ask.inputs for i, ask in own.items() if not ask.alone}
        if shared:
            logits = score([input for inputs in shared.values() for input in inputs])
            ends = np.cumsum([len(inputs) for inputs in shared.values()])
            answers |= dict(zip(shared, np.split(logits, ends[:-1]), strict=True))
        for i in own.keys() - shared.keys():
            answers[i] = np.concatenate([score([input]) for input in own[i].inputs])
    meter.seconds_in_model += time.perf_counter() - start
    meter.queries += sum(len(ask.inputs) for ask in asks if not ask.further)
    meter.further_queries += sum(len(ask.inputs) for ask in asks if ask.further)
    return [answers[i] for i in range(len(asks))]
