"""What the tuner needs from a kind of input, and how its rows are split three ways."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from .._runs.folder import Checkpoint
from .._runs.request import Request
from .._runs.task import Meter, Task
from .._support.errors import InputError
from .._support.files import Record
from .._support.seeds import shuffled

if TYPE_CHECKING:  # rich stays out of `import proattention`
    from .._runs.progress import Progress
HELD_OUT_SHARE, USUAL_HELD_OUT = 0.35, 300
VALIDATION_SHARE, MOST_VALIDATION = 0.3, 500
LEAST_LEFT = 4  # distinct rows, for fitting and validation together


@dataclass(frozen=True)
class Goal:
    """What the user asked for. Exactly one of `minutes` and `descent_steps` is set."""

    attacker: str
    max_clean_loss: float  # in points
    minutes: float | None
    descent_steps: int | None
    holdout: int | None
    seed: int
    parameters: tuple[str, ...] = ()  # the names of those to fit

    def to_dict(self) -> Record:
        stored = asdict(self)
        stored["knobs"] = stored.pop("parameters")
        return stored


class Setting(NamedTuple):
    """Where the work is done and shown."""

    ray: str | None
    meter: Meter
    progress: "Progress"

    def tick(self) -> None:
        self.progress.advance(0, self.meter.queries)


class Margins(NamedTuple):
    """How far the true class leads the best other one, for each example."""

    attacked: Tensor
    clean: Tensor


Batch = Callable[[], Margins]  # runs the model on one batch, differentiably


class Problem(Protocol):
    """Rows, attacks and a working copy of the model, whose defence the tuner keeps changing."""

    counts: Record  # of the rows: "fit", "validation", "held_out" and "duplicates"
    used: frozenset[Hashable]  # the first two kinds, by their `row_keys`
    parts: int  # the validation rows come in this many parts
    model: nn.Module
    network: nn.Module | None = None  # the plain model, if it had to be trained first

    def __init__(self, task: Any, goal: Goal, setting: Setting) -> None: ...

    @staticmethod
    def prepare(request: Request, goal: Goal) -> Request:
        """The request with the tuner's own defaults."""

    @staticmethod
    def row_keys(task: Any) -> Iterable[Hashable]:
        """A key for each row that a task evaluates. Duplicates have the same."""

    def calibrate(self) -> None:
        """Run the model on a few clean rows for fitting."""

    def try_padding(self) -> None:
        """Run the model on a padded batch, if its inputs can have any padding."""

    def next_batch(self, step: int, rng: Random, growing: bool) -> Batch | None:
        """Attack a batch of the rows for fitting: new rows if `growing`. None if there are none."""

    def save(self) -> Checkpoint:
        """The pool of attacked rows."""

    def load(self, saved: Checkpoint) -> None: ...

    def close(self) -> None:
        """No more batches are needed."""

    def clean(self, part: int) -> np.ndarray:
        """Which rows of a part the model has right."""

    def attack(self, part: int, standing: np.ndarray, plain: bool) -> Any:
        """What a fresh attack finds for the rows that stand. `plain` says the defence is off."""

    def survivors(self, part: int, standing: np.ndarray, finds: Sequence[Any]) -> np.ndarray:
        """Which of the rows that stand still do after these finds."""


class RowSplits(NamedTuple):
    """Positions of a task's cases, in random order."""

    fit: list[int]
    validation: list[int]
    held_out: list[int]
    duplicates: int  # left out
    used: frozenset[Hashable]  # the keys of the rows for fitting and validation

    def counts(self) -> Record:
        sizes = {name: len(getattr(self, name)) for name in ("fit", "validation", "held_out")}
        return sizes | {"duplicates": self.duplicates}


def split_rows(
    task: Task, key: Callable[[int], Hashable], holdout: int | None, seed: int
) -> RowSplits:
    """The held-out rows are those of `evaluate(limit=holdout, seed=seed)`, duplicates and all."""
    ranks = np.argsort(shuffled(task.settings["data"]["rows"], seed))
    order = np.argsort(ranks[list(task.places)]).tolist()
    holdout = holdout or usual_holdout(len(order))
    held_out, others = order[:holdout], order[holdout:]
    kept_back, firsts = set(map(key, held_out)), dict[Hashable, int]()
    for position in others:
        if (name := key(position)) not in kept_back:
            firsts.setdefault(name, position)
    left = list(firsts.values())
    if len(left) < LEAST_LEFT:
        raise InputError(
            f"too few rows to tune on: of {len(order):,}, {len(held_out):,} are held out, which "
            f"leaves {len(left)} distinct ones. Give more rows, or a smaller --holdout."
        )
    count = min(round(VALIDATION_SHARE * len(left)), MOST_VALIDATION)
    return RowSplits(
        left[count:], left[:count], held_out, len(others) - len(left), frozenset(firsts)
    )


def usual_holdout(rows: int) -> int:
    return min(max(round(HELD_OUT_SHARE * rows), 1), USUAL_HELD_OUT)


def in_parts(positions: list[int], size: int) -> list[list[int]]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]
