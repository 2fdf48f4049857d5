"""`any-typo`: of every one-letter edit of every word, those that do this model most harm.

A word has hundreds of edits, far too many to try. So the search asks for an estimate of each from
the model's gradient, which also tells it which edits a defence reads alike, and tries the best.
"""

import math
import string
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from .._protocol import DIRECT, STRONGER, ConfiguredAttack, Estimate, Search
from ._boundaries import is_unspaced
from ._configure import BuiltInAttack, beam_queries, describe_limits
from ._limits import Constraints, Limits, override
from ._resources import Library
from ._searches import BEAM_WIDTH, lowest_first
from ._space import Candidate, SearchSpace
from ._words import Texts, Word, words_of

LONGEST = 40  # letters; the edits of a longer word take too much memory
GREEDY_TRIES = 10  # in each step
FOR_EACH_WORD = 4  # the most edits of one word that a step tries


@dataclass(frozen=True)
class AnyTypo(BuiltInAttack):
    name: str = "any-typo"

    limits = Limits(max_words_changed=0.15)

    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        limits = override(self.limits, chosen)
        constraints, wide = Constraints(limits, library), beam_queries(limits)
        searches: dict[str, Callable[[Texts, Random], Search]] = {
            DIRECT: partial(greedy_typos, constraints),
            STRONGER: partial(beam_typos, constraints, wide),
        }
        described = describe_limits(limits, library) | {"beam_queries": wide}
        queries = {DIRECT: limits.max_queries, STRONGER: wide}
        thresholds = self.thresholds() | constraints.thresholds()
        return ConfiguredAttack(
            self.name, searches, constraints, queries, described, thresholds=thresholds
        )

    def thresholds(self) -> dict[str, float]:
        return {
            "longest_word": LONGEST,
            "alphabet_size": len(string.ascii_lowercase),
            "edits_tried_per_step": GREEDY_TRIES,
            "edits_tried_per_word": FOR_EACH_WORD,
            "beam_width": BEAM_WIDTH,
        }


def one_letter_edits(word: str) -> list[str]:
    """Every deletion, swap, insertion and replacement. A first letter may also be a capital."""
    if is_unspaced(word):  # its marks would pass to the word before, if they were moved
        return [letter + kept for letter in string.ascii_lowercase for kept in (word, "")]
    own = string.ascii_uppercase if word.isupper() and len(word) > 1 else string.ascii_lowercase
    found = []
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        found += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        letters = own if at else string.ascii_letters
        found += [head + letter + tail[skip:] for letter in letters for skip in (0, 1)]
    return [each for each in dict.fromkeys(found) if each and each != word]


def greedy_typos(constraints: Constraints, original: Texts, rng: Random) -> Search:
    space = _space(constraints, original, rng)
    most = constraints.limits.max_queries or math.inf
    return _search(space, 1, min(GREEDY_TRIES * space.max_changes, most - 1))


def beam_typos(constraints: Constraints, queries: int, original: Texts, rng: Random) -> Search:
    return _search(_space(constraints, original, rng), BEAM_WIDTH, queries - 1)


def _space(constraints: Constraints, original: Texts, rng: Random) -> SearchSpace:
    proposals = {}
    for word in words_of(original):
        if len(word.text) <= LONGEST and constraints.editable(original, word.part):
            proposals[word] = one_letter_edits(word.text)
            rng.shuffle(proposals[word])  # in case the model has no gradient to order them by
    return SearchSpace(original, proposals, (), constraints)


def _search(space: SearchSpace, width: int, queries: float) -> Search:
    options = {word: space.options(word) for word in space.words}
    candidates: list[Candidate] = [{}]
    harmful: list[Candidate] = []  # single edits, by the harm that they really did
    for steps_left in range(space.max_changes, 0, -1):
        share = max(int(queries / steps_left / len(candidates)), 2)
        tried: list[Candidate] = []
        for candidate in candidates:
            proven = [edit for edit in harmful if candidate.keys().isdisjoint(edit)][: share // 3]
            likely = yield from _most_promising(space.original, candidate, options)
            edits = _distinct([*proven, *likely])[:share]
            tried += [{**candidate, **edit} for edit in edits]
        if not (tried := space.allowed(_distinct(tried))):
            return
        queries -= len(tried)
        ranked = lowest_first(tried, (yield space.texts(tried)))
        candidates, harmful = ranked[:width], harmful or ranked


def _most_promising(
    original: Texts, candidate: Candidate, options: Mapping[Word, Sequence[str]]
) -> Generator[Any, list[float], list[Candidate]]:
    """Single edits. A word's later ones are marked down, since the estimates are rough."""
    free = {word: edits for word, edits in options.items() if word not in candidate}
    estimates: Iterator[float] = iter((yield Estimate(original, candidate, free)))
    found = []
    for word, edits in free.items():
        own = sorted(((next(estimates), edit) for edit in edits), key=lambda each: each[0])
        found += [
            (change / (1 + rank), rank, {word: edit})
            for rank, (change, edit) in enumerate(own[:FOR_EACH_WORD])
            if change < math.inf
        ]
    return [edit for *_, edit in sorted(found, key=lambda each: each[:2])]


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    return list({frozenset(each.items()): each for each in candidates}.values())
