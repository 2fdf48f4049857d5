"""Attacked texts: first found against the plain model, then kept up against the current one.

The searches are cheap: a first one orders a text's edits, and later ones mutate what it found.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import torch

from .._reports.metrics import WORST
from .._runs.task import Case, Meter, Tick
from .._support.files import Record
from .._tasks.text.cache import Ask, Asking, QueryCache
from .._tasks.text.executor import side_by_side
from .._tasks.text.runner import AttackRunner
from ..attacks._protocol import DIRECT, STRONGER, ConfiguredAttack
from ..attacks.graph._flips import margins
from ..attacks.text._searches import UNKNOWN
from ..attacks.text._space import SearchSpace
from ..attacks.text._words import Texts
from ..defences._target import Target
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


def rerun(attack: ConfiguredAttack, case: Case, target: Target, rng: Random) -> Asking[Explored]:
    """An attack's own search, for one that has no edits to choose from."""

    def stop() -> Asking[bool]:
        yield from ()
        return False

    runner = AttackRunner(attack, case.input, QueryCache(MODEL, case.label, target=target))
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


@dataclass
class Entry:
    """One row under one attack."""

    case: Case
    attack: int
    edits: list[Edit]  # none for an attack without a search space
    plain: FoundText  # against the plain model
    worst: FoundText  # the most harmful at the last visit
    visited: int = -1  # the step
    search: EditSearch | None = field(default=None, repr=False)  # built at the first mutation

    def to_json(self) -> list[Any]:
        finds = [[text, list(candidate.items())] for text, candidate in (self.plain, self.worst)]
        return [self.case.position, self.attack, self.edits, finds, self.visited]

    @classmethod
    def from_json(cls, saved: list[Any], case: Callable[[int], Case]) -> "Entry":
        position, attack, edits, finds, visited = saved
        plain, worst = (FoundText(tuple(text), dict(candidate)) for text, candidate in finds)
        return cls(case(position), attack, list(map(tuple, edits)), plain, worst, visited)


@dataclass(frozen=True)
class PoolExecutor:
    """The attacks on one model. As an `Executor`, it makes the entries of new rows."""

    target: Target
    attacks: Sequence[ConfiguredAttack]
    attacker: str
    seed: int

    def __call__(
        self, cases: Iterable[Case], window: int, meter: Meter, tick: Tick
    ) -> Iterator[Record]:
        return side_by_side({MODEL: self.target}, map(self._enter, cases), window, meter, tick)

    def _enter(self, case: Case) -> Asking[Record]:
        """A row that the plain model has wrong, or that no attack can edit, is of no use."""
        entries = []
        if (yield from score([case.input], case.label))[0] > 0:
            for attack in range(len(self.attacks)):
                found, edits = yield from self._afresh(case, attack, self.pushes_on)
                if edits or not self._has_space(attack):
                    entries.append(Entry(case, attack, edits, found, found))
        return {"index": case.position, "entries": entries}

    @property
    def pushes_on(self) -> bool:
        """Whether a search on the plain model goes past its first mistake, as in `evaluate`."""
        return self.attacker == WORST

    def attack(self, case: Case, push_on: bool) -> Asking[tuple[int, list[Texts]]]:
        """Every attack's find for a row, with the row's position."""
        found = [case.input]
        for attack in range(len(self.attacks)):
            if (yield from score(found[-1:], case.label))[0] > 0 or push_on:
                found.append((yield from self._afresh(case, attack, push_on))[0].text)
        return case.position, found[1:]

    def visit(self, entry: Entry, rng: Random) -> Asking[None]:
        """Replace the entry's worst text by one that harms this model more, if one turns up."""
        case, known = entry.case, dict([entry.worst])
        if entry.edits:
            search = entry.search = entry.search or self._edit_search(case, entry.attack)
            mutations = search.mutations(entry.worst.candidate, entry.edits, rng)
            known |= {search.text(candidate): candidate for candidate in mutations}
        else:
            found, _ = yield from rerun(self.attacks[entry.attack], case, self.target, rng)
            known[found.text] = found.candidate
        if self.attacker == WORST:
            known.setdefault(*entry.plain)
        scores = yield from score(list(known), case.label)
        entry.worst = FoundText(*list(known.items())[scores.index(min(scores))])

    def _afresh(self, case: Case, attack: int, push_on: bool) -> Asking[Explored]:
        rng = self._rng(case, attack)
        if self._has_space(attack):
            return self._edit_search(case, attack).explore(rng, push_on)
        return rerun(self.attacks[attack], case, self.target, rng)

    def _has_space(self, attack: int) -> bool:
        """A blind attacker, or one short of queries, is not given a better search than its own."""
        configured = self.attacks[attack]
        searches = STRONGER in configured.searches and configured.max_queries[DIRECT] is None
        return configured.space is not None and searches

    def _edit_search(self, case: Case, attack: int) -> EditSearch:
        space = self.attacks[attack].space
        assert space is not None
        return EditSearch(space(case.input, self._rng(case, attack)), case.label)

    def _rng(self, case: Case, attack: int) -> Random:
        return Random(json.dumps([self.seed, self.attacks[attack].name, case.input]))
