"""Cheap searches on one text: a first one that orders its edits, and mutations after that."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

import torch

from .._tasks.text.cache import Ask, Asking, QueryCache
from .._tasks.text.runner import AttackRunner
from ..attacks._protocol import DIRECT, ConfiguredAttack
from ..attacks.graph._flips import margins
from ..attacks.text._searches import UNKNOWN
from ..attacks.text._space import SearchSpace
from ..attacks.text._words import Texts
from . import _method

MODEL = "model"  # the one target that answers these searches
MOST_RANKED, RANKED_FROM = 64, 5  # words
OPTIONS_PER_WORD, WIDTH = 8, 5
MOST_ROUNDS, ROUNDS_PAST_A_WIN = 24, 4

Edit = tuple[int, str]  # a word's place in the search space, and its replacement
Edits = dict[int, str]


class FoundText(NamedTuple):
    text: Texts
    candidate: Edits


Explored = tuple[FoundText, list[Edit]]  # with the edits that were tried, the most harmful first


def score(inputs: Sequence[Texts], label: int) -> Asking[list[float]]:
    """The margins. An answer that is not a number counts as wrong."""
    if not inputs:
        return []
    logits = torch.from_numpy((yield Ask(MODEL, inputs)))
    return margins(logits, torch.full((len(inputs),), label)).nan_to_num(-1e9).tolist()


def rerun(attack: ConfiguredAttack, original: Texts, label: int, rng: Random) -> Asking[Explored]:
    """An attack's own search, for one that has no edits to choose from."""

    def stop() -> Asking[bool]:
        yield from ()
        return False

    runner = AttackRunner(attack, original, QueryCache(MODEL, label))
    yield from runner.run(DIRECT, rng, stop)
    return FoundText(runner.best, {}), []


class EditSearch:
    def __init__(self, space: SearchSpace, label: int) -> None:
        self.space, self.label = space, label

    def text(self, candidate: Edits) -> Texts:
        return self.space.text({self.space.words[word]: new for word, new in candidate.items()})

    def explore(self, rng: Random, push_on: bool) -> Asking[Explored]:
        """Try the likeliest edits alone, then add the most harmful ones to the worst of them."""
        untried = self._edits((yield from self._ranked_words(rng)))
        edits = list(islice(untried, _method.FIRST_EDITS))
        scores = yield from self._score([dict([edit]) for edit in edits])
        edits = [edit for _, edit in sorted(zip(scores, edits, strict=True))]
        candidate, least = dict(edits[:1]), min(scores, default=0.0)
        waiting, spare_rounds = edits[1:], ROUNDS_PAST_A_WIN * push_on
        for _ in range(MOST_ROUNDS):
            spare_rounds -= least <= 0
            if spare_rounds < 0 or len(candidate) >= self.space.max_changes:
                break
            waiting = [edit for edit in waiting if edit[0] not in candidate]
            more = list(islice(untried, max(WIDTH - len(waiting), 0)))
            waiting, edits = waiting + more, edits + more
            grown = self._allowed([candidate | dict([edit]) for edit in waiting[:WIDTH]])
            scores = yield from self._score(grown)
            if scores and min(scores) < least:
                candidate, least = grown[scores.index(min(scores))], min(scores)
            else:
                waiting = waiting[WIDTH:]
        return FoundText(self.text(candidate), candidate), edits

    def mutations(self, candidate: Edits, edits: Sequence[Edit], rng: Random) -> list[Edits]:
        """A few candidates that differ by one edit, mostly one that did much harm alone."""
        candidates = []
        for _ in range(_method.MUTATIONS):
            word, new = edits[int(rng.expovariate(1 / _method.USUAL_RANK)) % len(edits)]
            other = rng.randrange(len(self.space.words))
            if rng.random() < _method.BLIND_SHARE and (options := self._options(other)):
                word, new = other, rng.choice(options)
            changed = candidate | {word: new}
            if len(changed) > self.space.max_changes or not self._allowed([changed]):
                changed.pop(rng.choice([each for each in candidate if each != word] or [word]))
            candidates.append(changed)
        return self._allowed(candidates)

    def _ranked_words(self, rng: Random) -> Asking[list[int]]:
        words = rng.sample(range(len(self.space.words)), len(self.space.words))
        if len(words) < RANKED_FROM:
            return words
        scores = yield from self._score([{word: UNKNOWN} for word in words[:MOST_RANKED]])
        return [word for _, word in sorted(zip(scores, words, strict=False))] + words[MOST_RANKED:]

    def _edits(self, words: Sequence[int]) -> Iterator[Edit]:
        """On demand, as a recipe's filters may be slow."""
        for word in words:
            singles = [{word: new} for new in self._options(word)[:OPTIONS_PER_WORD]]
            yield from ((word, single[word]) for single in self._allowed(singles))

    def _options(self, word: int) -> list[str]:
        return self.space.options(self.space.words[word])

    def _allowed(self, candidates: Sequence[Edits]) -> list[Edits]:
        words = self.space.words
        kept = self.space.allowed([{words[i]: new for i, new in c.items()} for c in candidates])
        return [{words.index(word): new for word, new in candidate.items()} for candidate in kept]

    def _score(self, candidates: Sequence[Edits]) -> Asking[list[float]]:
        return score([self.text(candidate) for candidate in candidates], self.label)
