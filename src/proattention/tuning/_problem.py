"""What the tuner needs from a kind of input. It knows nothing else about the inputs."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from .._runs.checkpoints import Checkpoint
from .._runs.request import Request
from .._runs.task import Meter
from .._support.files import Record

if TYPE_CHECKING:  # rich stays out of `import proattention`
    from .._runs.progress import Progress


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
