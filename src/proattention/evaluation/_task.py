"""What the runner needs from a domain. It knows nothing else about the inputs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..attacks._protocol import Threat

PLAIN, ROBUST = "plain", "robust"

Scorer = Callable[[Sequence[Any]], np.ndarray]  # inputs to logits, a row each
Record = dict[str, Any]
Read = Callable[[], Iterator[Record]]  # streams the units' records afresh


def digest(content: object) -> str:
    """Stands for JSON-like content in a study's identity."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


class Case(NamedTuple):
    """One example. Its input must be hashable."""

    position: int  # among the examples of this run
    row: int  # in the user's data
    input: Any
    label: int


class Task(Protocol):
    """Models, attacks that only ask for scores, and a way to compare inputs."""

    unit: str  # of a perturbation's size
    labels: Sequence[str]
    defences: Mapping[str, Scorer]  # the plain model first
    threats: Sequence[Threat]

    def admit(self, original: Any, candidate: Any) -> Any:
        """An attack's candidate as the models take it. Raises if it is malformed."""

    def show(self, input: Any) -> Any:
        """An input as JSON. It also seeds the attacks on that input."""

    def compare(self, original: Any, found: Any) -> Record:
        """What was done to an input, with its size in `unit` under "changed"."""


@dataclass
class Meter:
    """Counts work as it is done."""

    seconds: float = 0.0
    seconds_in_model: float = 0.0
    queries: int = 0


class Work(Protocol):
    """Does a study's units of work, here or, pickled, on a cluster's workers."""

    def __call__(
        self, cases: Iterable[Any], window: int, meter: Meter, tick: Callable[[], None]
    ) -> Iterator[Record]:
        """Yield a record for each case, with its position under "index". `tick` shows progress."""


@dataclass(frozen=True)
class Study:
    """Units of work, the way to do them, and what the report must say about both."""

    count: int
    case: Callable[[int], Any]  # built on demand, so that memory does not grow with the rows
    work: Work
    window: int  # how many cases to work on at once
    settings: Record
    identity: Record  # whatever decides the results; a run resumes only if none of it changed
    notes: Sequence[str]  # shown before the run
    warnings: Sequence[str]
    # The report's headline, warnings, results, verdicts, budget_curves and latency_ms.
    summarise: Callable[[Read], Record]
    noun: str = "examples"  # what the units are
    places: Sequence[int] = ()  # where the units are examples: each one's index in the data set
    # Where a unit is not one example: from the units' records, in order, to the examples'.
    expand: Callable[[Iterator[Record]], Iterable[Record]] | None = None
