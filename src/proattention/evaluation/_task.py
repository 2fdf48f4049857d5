"""What the runner needs from a domain such as text. It knows nothing else about the inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..attacks._protocol import Threat

PLAIN, ROBUST = "plain", "robust"

Scorer = Callable[[Sequence[Any]], np.ndarray]  # inputs to logits, a row each
Record = dict[str, Any]


class Case(NamedTuple):
    """One example. Its input must be hashable."""

    position: int  # among the examples of this run
    row: int  # in the user's data
    input: Any
    label: int


class Task(Protocol):
    """Models, attacks and a way to compare inputs. It is pickled for cluster workers."""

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


@dataclass(frozen=True)
class Study:
    """A task, the examples to run it on, and what the report must say about both."""

    task: Task
    count: int
    case: Callable[[int], Case]  # built on demand, so that memory does not grow with the rows
    seed: int
    settings: Record
    identity: Record  # whatever decides the results; a run resumes only if none of it changed
    notes: Sequence[str]  # shown before the run
    warnings: Sequence[str]
    doubt: Callable[[Sequence[int], Sequence[int]], str | None]  # labels, plain predictions
