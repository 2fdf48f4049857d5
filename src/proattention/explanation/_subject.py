"""What an explanation needs from a kind of input, and how the attacked one is chosen."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from .._reports.records import PLAIN, ROBUST
from .._support.files import Record

ORIGINAL, ATTACKED = "original", "attacked"
MOST_TOKENS = 1024  # each head's weights are held whole, a number for every pair of tokens


class SearchResult(NamedTuple):
    """One search against one model."""

    attack: Record  # its name, limits and substitutes
    against: str
    input: Any  # the most harmful one that it found
    size: float  # of the change
    fools: frozenset[str]


class Subject(Protocol):
    """A defended classifier, and the example to explain."""

    task: str
    model: Any
    classes: list[str]
    original: Any
    attacks: list[Any]  # each with a name
    warnings: list[str]
    repair: Any  # if the model has it, words are shown in the place of layers

    def read(self, given: Any, name: str) -> Any:
        """An input as `logits` takes it. Raises if it cannot be shown beside the original."""

    def logits(self, input: Any) -> Tensor:
        """Run the model as it is just now, once."""

    def search(self, label: int) -> list[SearchResult]:
        """Attack the plain model and the defended one."""

    def count(self, input: Any) -> int:
        """How many tokens or patches it has."""

    def describe(self, attacked: Any | None) -> dict[str, Record]:
        """For each of the inputs: its `tokens`, which are `edited`, and its looks."""

    def shows(self, layer: str) -> bool:
        """Whether a layer's keys can be the input's tokens, in their order."""

    def export(self, input: Any) -> Any:
        """An input as the user would give it."""


def choose_attacked(attempts: Sequence[SearchResult], against: str | None) -> SearchResult | None:
    """The smallest change that fools the defended model, or failing that the plain one.

    To prefer an input that the defence withstands would flatter it. With `against`, the input
    must fool that model, and one that was found against it comes first.
    """
    for model in [against] if against else [ROBUST, PLAIN]:
        wins = [each for each in attempts if model in each.fools]
        if wins:
            aimed = [each for each in wins if each.against == against]
            return min(aimed or wins, key=lambda each: each.size)
    return None
