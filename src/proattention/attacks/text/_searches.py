"""Searches for the most harmful edits.

Each compares scores only within one reply, where the harness guarantees their order. That is what
keeps its proposals the same at every batch size.
"""

import math
from collections.abc import Callable, Generator, Sequence
from copy import copy
from functools import partial
from random import Random
from typing import Any, TypeVar

from .._protocol import Probe, Search
from ._space import Candidate, SearchSpace
from ._words import Word

T = TypeVar("T")
Ranked = Generator[Sequence[Any] | Probe, list[float], list[T]]
Ranking = Callable[[SearchSpace], Ranked[Word]]

UNKNOWN = "[UNK]"
BEAM_WIDTH = 3
LEAST_EDITS_PER_STEP = 8


def lowest_first(items: Sequence[T], scores: Sequence[float]) -> list[T]:
    return [items[i] for i in sorted(range(len(items)), key=scores.__getitem__)]


def _blanked(space: SearchSpace, blank: str, exact: bool = False) -> Probe:
    return Probe(space.texts([{word: blank} for word in space.words]), exact)


def _by_blanking(space: SearchSpace, blank: str) -> Ranked[Word]:
    return lowest_first(space.words, (yield _blanked(space, blank)))


def _by_saliency(space: SearchSpace) -> Ranked[Word]:
    """PWWS: the softmax of the harm done by blanking a word, times that of its best synonym."""
    blanked = yield _blanked(space, UNKNOWN, exact=True)
    saliency = {
        word: math.exp(_harm(odds)) for word, odds in zip(space.words, blanked, strict=True)
    }
    singles = [candidate for word in space.words for candidate in space.extensions({}, word)]
    best: dict[Word, Candidate] = {}
    for candidate in lowest_first(singles, (yield space.texts(singles))):
        best.setdefault(next(iter(candidate)), candidate)
    swapped = yield Probe(space.texts(list(best.values())), exact=True)
    priorities = [-saliency[word] * _harm(odds) for word, odds in zip(best, swapped, strict=True)]
    return lowest_first(list(best), priorities)


def _harm(odds: float) -> float:
    """One minus the probability of the true label."""
    return 1 / (1 + math.exp(min(odds, 700)))


RANKINGS: dict[str, Ranking] = {
    "unknown": partial(_by_blanking, blank=UNKNOWN),
    "deletion": partial(_by_blanking, blank=""),
    "saliency": _by_saliency,
}


def greedy(space: SearchSpace, ranking: Ranking, queries: int | None = None) -> Search:
    """Rank the words once, then give each in turn its most harmful edit, if any does harm.

    Ranking may take half of `queries`, so that some are left for edits. Other words come last.
    """
    ranked = copy(space)
    ranked.words = space.words[: None if queries is None else (queries - 1) // 2]
    candidate: Candidate = {}
    for word in (*(yield from ranking(ranked)), *space.words[len(ranked.words) :]):
        if len(candidate) == space.max_changes:
            return
        if extensions := space.extensions(candidate, word):
            choices = [candidate, *extensions]
            candidate = lowest_first(choices, (yield space.texts(choices)))[0]


def at_random(space: SearchSpace, rng: Random) -> Search:
    """Change as many words as allowed, blindly."""
    candidate: Candidate = {}
    for word in space.shuffled_words(rng):
        if len(candidate) < space.max_changes and (extensions := space.extensions(candidate, word)):
            candidate = rng.choice(extensions)
    yield [space.text(candidate)]


def beam(space: SearchSpace, queries: int) -> Search:
    """Keep the three most harmful candidates, and try every further edit on each.

    If that would take more than `queries`, each step tries only the edits that did most harm alone.
    """
    words = space.words
    if len(words) <= queries // 2:
        words = yield from _by_blanking(space, UNKNOWN)
        queries -= len(words)
    singles = _single_edits(space, words, queries if space.max_changes == 1 else queries // 2)
    singles = lowest_first(singles, (yield space.texts(singles)))
    queries -= len(singles)
    candidates = singles[:BEAM_WIDTH]
    for steps_left in range(space.max_changes - 1, 0, -1):
        count = max(queries // (steps_left * BEAM_WIDTH), LEAST_EDITS_PER_STEP)
        candidates = space.allowed(_grown(candidates, singles, count))
        queries -= len(candidates)
        candidates = lowest_first(candidates, (yield space.texts(candidates)))[:BEAM_WIDTH]


def _single_edits(space: SearchSpace, words: Sequence[Word], most: int) -> list[Candidate]:
    singles: list[Candidate] = []
    for word in words:
        if len(singles) >= most:
            break
        singles += space.extensions({}, word)
    return singles


def _grown(
    candidates: Sequence[Candidate], singles: Sequence[Candidate], count: int
) -> list[Candidate]:
    """Each candidate with one more of the first `count` edits that fit it, without repeats."""
    grown = {}
    for candidate in candidates:
        for single in [edit for edit in singles if candidate.keys().isdisjoint(edit)][:count]:
            longer = {**candidate, **single}
            grown[frozenset(longer.items())] = longer
    return list(grown.values())
