"""Search for the few words that do most harm, by scores alone.

Each search yields lists of spans and is sent their scores, of which lower is more harmful. Where a
span is put, and in how many texts, is up to the caller.
"""

from collections.abc import Callable, Generator, Sequence
from importlib.resources import files
from random import Random
from typing import NamedTuple, TypeVar

from ._searches import lowest_first

Words = tuple[str, ...]
T = TypeVar("T")
SpanSearch = Generator[Sequence[Words], list[float], T]

_LINES = (files(__package__) / "bundled" / "themes.txt").read_text().splitlines()
THEMES = [tuple(line.split()) for line in _LINES]
THEMES_KEPT, WORDS_KEPT, SWAPS_AT_ONCE = 3, 5, 12


class Found(NamedTuple):
    span: Words
    score: float
    words: Sequence[str]  # those that were tried alone, the most harmful first


def first_span(length: int) -> SpanSearch[Found]:
    """Find the most harmful themes, then their best words, and add one word at a time."""
    scores = yield [(theme * length)[:length] for theme in THEMES]
    words = [word for theme in lowest_first(THEMES, scores)[:THEMES_KEPT] for word in theme]
    scores = yield [(word,) for word in words]
    words, score = lowest_first(words, scores), min(scores)
    span: Words = (words[0],)
    while len(span) < length:
        longer = [(*span, word) for word in words[:WORDS_KEPT]]
        scores = yield longer
        span, score = lowest_first(longer, scores)[0], min(scores)
    return Found(span, score, words)


def better_span(
    found: Found, neighbours: Callable[[str], Sequence[str]], rng: Random
) -> SpanSearch[Found]:
    """One round of swaps of one word: for a harmful word, a neighbour of one, or any other."""
    best = [*found.span, *found.words[:WORDS_KEPT]]
    near = [other for word in best for other in neighbours(word)]
    pools = (found.words, near or best, rng.choice(THEMES))
    swapped = []
    for _ in range(SWAPS_AT_ONCE):
        place, word = rng.randrange(len(found.span)), rng.choice(rng.choice(pools))
        word = rng.choice((word, word, word.title(), word.upper()))  # for a cased model
        swapped.append((*found.span[:place], word, *found.span[place + 1 :]))
    scores = yield swapped
    if min(scores) >= found.score:
        return found
    return Found(lowest_first(swapped, scores)[0], min(scores), found.words)


def placed(
    search: SpanSearch[Found], place: Callable[[Words], T]
) -> Generator[Sequence[T], list[float], Found]:
    """The same search, with each span turned into a candidate."""
    spans = next(search)
    while True:
        scores = yield list(map(place, spans))
        try:
            spans = search.send(scores)
        except StopIteration as finished:
            return finished.value
