"""Attacked texts: first found against the plain model, then kept up against the current one."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from .._reports.metrics import WORST
from .._runs.task import Case, Meter, Tick
from .._support.files import Record
from .._tasks.text.cache import Asking
from .._tasks.text.executor import side_by_side
from ..attacks._protocol import DIRECT, STRONGER, ConfiguredAttack
from ..attacks.text._words import Texts
from ..defences._target import Target
from ._edits import MODEL, Edit, EditSearch, Explored, FoundText, rerun, score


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
            found, _ = yield from rerun(self.attacks[entry.attack], case.input, case.label, rng)
            known[found.text] = found.candidate
        if self.attacker == WORST:
            known.setdefault(*entry.plain)
        scores = yield from score(list(known), case.label)
        entry.worst = FoundText(*list(known.items())[scores.index(min(scores))])

    def _afresh(self, case: Case, attack: int, push_on: bool) -> Asking[Explored]:
        rng = self._rng(case, attack)
        if self._has_space(attack):
            return self._edit_search(case, attack).explore(rng, push_on)
        return rerun(self.attacks[attack], case.input, case.label, rng)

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
