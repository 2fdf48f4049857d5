"""`insert`: a few searched words, put side by side into one gap of a text."""

import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import NamedTuple, Self

from .._protocol import ConfiguredAttack, Search
from ._configure import BuiltInAttack, as_written, beam_queries
from ._limits import Constraints, Limits
from ._resources import Library
from ._searches import lowest_first
from ._spans import THEMES, Found, Words, better_span, first_span, placed
from ._words import Texts

SPAN, MOST_GAPS, COARSE_GAPS, ROUNDS_BETWEEN_MOVES = 3, 32, 12, 3


class Gap(NamedTuple):
    part: int
    at: int  # the start of a word, or the end of the text


def is_insertion(original: Texts, found: Texts, most: int) -> bool:
    """Whether up to `most` words went into one gap. White space separates words, and may change."""
    if len(original) != len(found):
        return False
    pairs = zip(map(str.split, original), map(str.split, found), strict=True)
    changed = [(old, new) for old, new in pairs if old != new]
    if len(changed) != 1:
        return not changed
    ((old, new),) = changed
    added = len(new) - len(old)
    same = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    return 0 < added <= most and old[same:] == new[same + added :]


@dataclass(frozen=True)
class Insert(BuiltInAttack):
    """`room` says how many words the limits leave for an example, which may be under `span`."""

    neighbours: Callable[[str], Sequence[str]]
    span: int = SPAN
    room: Callable[[Texts], int] | None = None
    name: str = "insert"

    def thresholds(self) -> dict[str, float]:
        return {"starting_words": sum(map(len, THEMES)), "gaps_tried_at_once": MOST_GAPS}

    def held_to(self, chosen: Limits, library: Library) -> Self:
        room = Constraints(chosen, library).max_changes if chosen.max_words_changed else None
        return replace(self, span=chosen.max_words_inserted or self.span, room=room)

    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        held = self.held_to(chosen, library)
        limits = replace(chosen, max_words_inserted=held.span, beam_queries=beam_queries(chosen))
        return as_written(held, limits, library, self.thresholds())

    def search(self, original: Texts, rng: Random) -> Search:
        found, gap = yield from self._start(original)
        yield from placed(better_span(found, self.neighbours, rng), partial(_put, original, gap))

    def stronger(self, original: Texts, rng: Random) -> Search:
        """Swap words and move the span in turn, until the queries are spent.

        Consensus falls only where the windows over the span also hide words that it needs, and
        its windows move with the span's length. So every length is tried all over the text.
        """
        found, gap = yield from self._start(original)
        while True:
            for length in range(len(found.span) - 1, 0, -1):
                gaps = _gaps(original, COARSE_GAPS, rng.random())
                yield [_put(original, each, found.span[:length]) for each in gaps]
            for _ in range(ROUNDS_BETWEEN_MOVES):
                swaps = better_span(found, self.neighbours, rng)
                found = yield from placed(swaps, partial(_put, original, gap))
            gaps = [gap, *_gaps(original, COARSE_GAPS, rng.random())]
            found, gap = yield from _moved(original, found, gaps)

    def allows(self, original: Texts, found: Texts) -> bool:
        return is_insertion(original, found, self.span)

    def _start(self, original: Texts) -> Generator[Sequence[Texts], list[float], tuple[Found, Gap]]:
        length = max(min(self.span, self.room(original)), 1) if self.room else self.span
        front = Gap(len(original) - 1, 0)  # which no truncation cuts off
        found = yield from placed(first_span(length), partial(_put, original, front))
        return (yield from _moved(original, found, [front, *_gaps(original, MOST_GAPS, 0.5)]))


def _moved(
    original: Texts, found: Found, gaps: Sequence[Gap]
) -> Generator[Sequence[Texts], list[float], tuple[Found, Gap]]:
    scores = yield [_put(original, gap, found.span) for gap in gaps]
    return found._replace(score=min(scores)), lowest_first(gaps, scores)[0]


def _gaps(original: Texts, most: int, offset: float) -> list[Gap]:
    """All of them, or `most` that are evenly spread, with an offset from 0 to 1."""
    gaps = [
        Gap(part, match.start())
        for part, text in enumerate(original)
        for match in re.finditer(r"(?<!\S)\S|\Z", text)
    ]
    if len(gaps) <= most:
        return gaps
    return [gaps[int((index + offset) * len(gaps) / most)] for index in range(most)]


def _put(original: Texts, gap: Gap, span: Words) -> Texts:
    before, after = original[gap.part][: gap.at], original[gap.part][gap.at :]
    text = before + " " * bool(before[-1:].strip()) + " ".join(span) + " " * bool(after) + after
    return *original[: gap.part], text, *original[gap.part + 1 :]
