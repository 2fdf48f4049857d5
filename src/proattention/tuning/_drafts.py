"""Cheap searches on one text: a first one that orders its edits, and mutations after that."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

import torch

from ..attacks._protocol import DIRECT, Threat
from ..attacks.graph._flips import margins
from ..attacks.text._menu import Menu
from ..attacks.text._searches import UNKNOWN
from ..attacks.text._words import Texts
from ..evaluation._oracle import Ask, Asking, Oracle
from ..evaluation._referee import Referee
from ..evaluation._task import Task
from . import _method

MODEL = "model"  # the one defence of the task that answers these searches
MOST_RANKED, RANKED_FROM = 64, 5  # words
OPTIONS_PER_WORD, WIDTH = 8, 5
MOST_ROUNDS, ROUNDS_PAST_A_WIN = 24, 4

Edit = tuple[int, str]  # a word's place in the menu, and its replacement
Draft = dict[int, str]


class Found(NamedTuple):
    text: Texts
    draft: Draft


Explored = tuple[Found, list[Edit]]  # with the edits that were tried, the most harmful first


def score(inputs: Sequence[Texts], label: int) -> Asking[list[float]]:
    """The margins. An answer that is not a number counts as wrong."""
    if not inputs:
        return []
    logits = torch.from_numpy((yield Ask(MODEL, inputs)))
    return margins(logits, torch.full((len(inputs),), label)).nan_to_num(-1e9).tolist()


def rerun(task: Task, threat: Threat, original: Texts, label: int, rng: Random) -> Asking[Explored]:
    """An attack's own search, for one that has no menu to choose from."""

    def stop() -> Asking[bool]:
        yield from ()
        return False

    referee = Referee(task, threat, original, Oracle(MODEL, label))
    yield from referee.run(DIRECT, rng, stop)
    return Found(referee.best, {}), []


class Drafts:
    def __init__(self, menu: Menu, label: int) -> None:
        self.menu, self.label = menu, label

    def text(self, draft: Draft) -> Texts:
        return self.menu.text({self.menu.words[word]: new for word, new in draft.items()})

    def explore(self, rng: Random, push_on: bool) -> Asking[Explored]:
        """Try the likeliest edits alone, then add the most harmful ones to the worst of them."""
        untried = self._edits((yield from self._ranked_words(rng)))
        edits = list(islice(untried, _method.FIRST_EDITS))
        scores = yield from self._score([dict([edit]) for edit in edits])
        edits = [edit for _, edit in sorted(zip(scores, edits, strict=True))]
        draft, least = dict(edits[:1]), min(scores, default=0.0)
        waiting, spare_rounds = edits[1:], ROUNDS_PAST_A_WIN * push_on
        for _ in range(MOST_ROUNDS):
            spare_rounds -= least <= 0
            if spare_rounds < 0 or len(draft) >= self.menu.max_changes:
                break
            waiting = [edit for edit in waiting if edit[0] not in draft]
            more = list(islice(untried, max(WIDTH - len(waiting), 0)))
            waiting, edits = waiting + more, edits + more
            grown = self._allowed([draft | dict([edit]) for edit in waiting[:WIDTH]])
            scores = yield from self._score(grown)
            if scores and min(scores) < least:
                draft, least = grown[scores.index(min(scores))], min(scores)
            else:
                waiting = waiting[WIDTH:]
        return Found(self.text(draft), draft), edits

    def mutations(self, draft: Draft, edits: Sequence[Edit], rng: Random) -> list[Draft]:
        """A few drafts that differ by one edit, which is mostly one that did much harm alone."""
        drafts = []
        for _ in range(_method.MUTATIONS):
            word, new = edits[int(rng.expovariate(1 / _method.USUAL_RANK)) % len(edits)]
            other = rng.randrange(len(self.menu.words))
            if rng.random() < _method.BLIND_SHARE and (options := self._options(other)):
                word, new = other, rng.choice(options)
            changed = draft | {word: new}
            if len(changed) > self.menu.max_changes or not self._allowed([changed]):
                changed.pop(rng.choice([each for each in draft if each != word] or [word]))
            drafts.append(changed)
        return self._allowed(drafts)

    def _ranked_words(self, rng: Random) -> Asking[list[int]]:
        words = rng.sample(range(len(self.menu.words)), len(self.menu.words))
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
        return self.menu.options(self.menu.words[word])

    def _allowed(self, drafts: Sequence[Draft]) -> list[Draft]:
        words = self.menu.words
        kept = self.menu.allowed([{words[i]: new for i, new in d.items()} for d in drafts])
        return [{words.index(word): new for word, new in draft.items()} for draft in kept]

    def _score(self, drafts: Sequence[Draft]) -> Asking[list[float]]:
        return score([self.text(draft) for draft in drafts], self.label)
