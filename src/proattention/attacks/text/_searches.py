"""Searches over a menu of edits.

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
from ._menu import Draft, Menu
from ._words import Word

T = TypeVar("T")
Ranked = Generator[Sequence[Any] | Probe, list[float], list[T]]
Ranking = Callable[[Menu], Ranked[Word]]

UNKNOWN = "[UNK]"
BEAM_WIDTH = 3
LEAST_EDITS_PER_STEP = 8


def _lowest_first(items: Sequence[T], scores: Sequence[float]) -> list[T]:
    return [items[i] for i in sorted(range(len(items)), key=scores.__getitem__)]


def _blanked(menu: Menu, blank: str, exact: bool = False) -> Probe:
    return Probe(menu.texts([{word: blank} for word in menu.words]), exact)


def _by_blanking(menu: Menu, blank: str) -> Ranked[Word]:
    return _lowest_first(menu.words, (yield _blanked(menu, blank)))


def _by_saliency(menu: Menu) -> Ranked[Word]:
    """PWWS: the softmax of the harm done by blanking a word, times that of its best synonym."""
    blanked = yield _blanked(menu, UNKNOWN, exact=True)
    saliency = {word: math.exp(_harm(odds)) for word, odds in zip(menu.words, blanked, strict=True)}
    singles = [draft for word in menu.words for draft in menu.extensions({}, word)]
    best: dict[Word, Draft] = {}
    for draft in _lowest_first(singles, (yield menu.texts(singles))):
        best.setdefault(next(iter(draft)), draft)
    swapped = yield Probe(menu.texts(list(best.values())), exact=True)
    priorities = [-saliency[word] * _harm(odds) for word, odds in zip(best, swapped, strict=True)]
    return _lowest_first(list(best), priorities)


def _harm(odds: float) -> float:
    """One minus the probability of the true label."""
    return 1 / (1 + math.exp(min(odds, 700)))


RANKINGS: dict[str, Ranking] = {
    "unknown": partial(_by_blanking, blank=UNKNOWN),
    "deletion": partial(_by_blanking, blank=""),
    "saliency": _by_saliency,
}


def greedy(menu: Menu, ranking: Ranking, queries: int | None = None) -> Search:
    """Rank the words once, then give each in turn its most harmful edit, if any does harm.

    Ranking may take half of `queries`, so that some are left for edits. Other words come last.
    """
    ranked = copy(menu)
    ranked.words = menu.words[: None if queries is None else (queries - 1) // 2]
    draft: Draft = {}
    for word in (*(yield from ranking(ranked)), *menu.words[len(ranked.words) :]):
        if len(draft) == menu.max_changes:
            return
        if extensions := menu.extensions(draft, word):
            choices = [draft, *extensions]
            draft = _lowest_first(choices, (yield menu.texts(choices)))[0]


def at_random(menu: Menu, rng: Random) -> Search:
    """Change as many words as allowed, blindly."""
    draft: Draft = {}
    for word in menu.shuffled_words(rng):
        if len(draft) < menu.max_changes and (extensions := menu.extensions(draft, word)):
            draft = rng.choice(extensions)
    yield [menu.text(draft)]


def beam(menu: Menu, queries: int) -> Search:
    """Keep the three most harmful drafts, and try every further edit on each.

    If that would take more than `queries`, each step tries only the edits that did most harm alone.
    """
    words = menu.words
    if len(words) <= queries // 2:
        words = yield from _by_blanking(menu, UNKNOWN)
        queries -= len(words)
    singles = _single_edits(menu, words, queries if menu.max_changes == 1 else queries // 2)
    singles = _lowest_first(singles, (yield menu.texts(singles)))
    queries -= len(singles)
    drafts = singles[:BEAM_WIDTH]
    for steps_left in range(menu.max_changes - 1, 0, -1):
        count = max(queries // (steps_left * BEAM_WIDTH), LEAST_EDITS_PER_STEP)
        drafts = menu.allowed(_grown(drafts, singles, count))
        queries -= len(drafts)
        drafts = _lowest_first(drafts, (yield menu.texts(drafts)))[:BEAM_WIDTH]


def _single_edits(menu: Menu, words: Sequence[Word], most: int) -> list[Draft]:
    singles: list[Draft] = []
    for word in words:
        if len(singles) >= most:
            break
        singles += menu.extensions({}, word)
    return singles


def _grown(drafts: Sequence[Draft], singles: Sequence[Draft], count: int) -> list[Draft]:
    """Each draft with one more of the first `count` edits that fit it, without repeats."""
    grown = {}
    for draft in drafts:
        for single in [edit for edit in singles if draft.keys().isdisjoint(edit)][:count]:
            longer = {**draft, **single}
            grown[frozenset(longer.items())] = longer
    return list(grown.values())
