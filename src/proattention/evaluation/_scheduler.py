"""Run many trials side by side, and answer their requests in shared batches."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._rivals.chance import afresh
from ._oracle import Ask, Asking, T
from ._task import Case, Meter, Record, Task
from ._trial import Trial


@dataclass(frozen=True)
class Trials:
    """A task's trials as a study's work."""

    task: Task
    seed: int

    def __call__(
        self, cases: Iterable[Case], window: int, meter: Meter, tick: Callable[[], None]
    ) -> Iterator[Record]:
        return run_trials(self.task, cases, self.seed, window, meter, tick)


def run_trials(
    task: Task,
    cases: Iterable[Case],
    seed: int,
    window: int,
    meter: Meter,
    tick: Callable[[], None] = lambda: None,
) -> Iterator[Record]:
    """Yield each example's record as it finishes, with `window` examples in flight."""
    trials = (Trial(task, case, seed).run() for case in cases)
    return side_by_side(task, trials, window, meter, tick)


def side_by_side(
    task: Task, trials: Iterator[Asking[T]], window: int, meter: Meter, tick: Callable[[], None]
) -> Iterator[T]:
    """Yield what each coroutine returns, as it finishes. Each must ask at least once."""
    waiting: list[tuple[Asking[T], Ask]] = []
    while True:
        start = time.perf_counter()
        waiting += [(trial, next(trial)) for trial in islice(trials, window - len(waiting))]
        if not waiting:
            return
        answers = _answer(task, [ask for _, ask in waiting], meter)
        answered, waiting = zip(waiting, answers, strict=True), []
        for (trial, _), logits in answered:
            try:
                waiting.append((trial, trial.send(logits)))
            except StopIteration as finished:
                yield finished.value
        meter.seconds += time.perf_counter() - start
        tick()


def _answer(task: Task, asks: Sequence[Ask], meter: Meter) -> list[np.ndarray]:
    start = time.perf_counter()
    answers: dict[int, np.ndarray] = {}
    for name, again in dict.fromkeys((ask.defence, ask.afresh) for ask in asks):
        score = afresh(task.defences[name]) if again else task.defences[name]
        own = {i: ask for i, ask in enumerate(asks) if (ask.defence, ask.afresh) == (name, again)}
        shared = {i: ask.inputs for i, ask in own.items() if not ask.alone}
        if shared:
            logits = score([input for inputs in shared.values() for input in inputs])
            ends = np.cumsum([len(inputs) for inputs in shared.values()])
            answers |= dict(zip(shared, np.split(logits, ends[:-1]), strict=True))
        for i in own.keys() - shared.keys():
            answers[i] = np.concatenate([score([input]) for input in own[i].inputs])
    meter.seconds_in_model += time.perf_counter() - start
    meter.queries += sum(len(ask.inputs) for ask in asks)
    return [answers[i] for i in range(len(asks))]
