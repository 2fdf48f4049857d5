"""`trigger`: a few words that fool a model on texts which the search never saw.

The idea is that of Wallace et al. 2019, "Universal Adversarial Triggers". They follow the gradient.
This search reads scores alone, so it sees through any defence and serves a black box.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from ..._support.errors import InputError
from .._protocol import Search
from ._insert import MOST_GAPS, Gap, Insert, _gaps, _put
from ._spans import Found, SpanSearch, Words, better_span, first_span
from ._words import Texts

ROWS, ROUNDS = 8, 6


@dataclass(frozen=True)
class Trigger(Insert):
    """`words` are those that `find` gave, for one model and one class."""

    name: str = "trigger"
    words: Words = ()

    def thresholds(self) -> dict[str, float]:
        own = {"rows_searched_for_each_class": ROWS, "rounds_of_swaps": ROUNDS}
        return super().thresholds() | own

    def search(self, original: Texts, rng: Random) -> Search:
        yield [_put(original, _front(original), self._words_for(original))]

    def stronger(self, original: Texts, rng: Random) -> Search:
        """The same words in every gap, where they may break up the window that flags a text."""
        words = self._words_for(original)
        yield [_put(original, gap, words) for gap in _gaps(original, MOST_GAPS, 0.5)]

    def find(self, rng: Random, odds: Callable[[Sequence[Words]], np.ndarray]) -> Words:
        """`odds` gives, for each span, the log-odds of a right answer on each row."""

        def run(search: SpanSearch[Found]) -> Found:
            return _driven(search, lambda spans: np.logaddexp(odds(spans), 0).mean(axis=1).tolist())

        found = run(first_span(self.span))
        for _ in range(ROUNDS):
            found = run(better_span(found, self.neighbours, rng))
        return found.span

    def _words_for(self, original: Texts) -> Words:
        if not self.words:
            raise InputError("trigger is searched on rows apart, so only evaluate can run it")
        return self.words[: max(self.room(original), 1) if self.room else None]


def in_front(original: Texts, span: Words) -> Texts:
    return _put(original, _front(original), span)


def _front(original: Texts) -> Gap:
    return Gap(len(original) - 1, 0)


def _driven(
    search: Generator[Sequence[Words], list[float], Found],
    score: Callable[[Sequence[Words]], list[float]],
) -> Found:
    spans = next(search)
    while True:
        try:
            spans = search.send(score(spans))
        except StopIteration as finished:
            return finished.value
