"""Attacked texts: first found against the plain model, then kept up against the current one."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from ..attacks._protocol import DIRECT as DIRECT_SEARCH
from ..attacks._protocol import STRONGER
from ..attacks.text._words import Texts
from ..evaluation._oracle import Asking
from ..evaluation._scheduler import side_by_side
from ..evaluation._task import Case, Meter, Record, Task
from ._drafts import Drafts, Edit, Explored, Found, rerun, score
from ._problem import WORST


@dataclass
class Entry:
    """One row under one attack."""

    case: Case
    attack: int
    edits: list[Edit]  # none for an attack without a menu
    plain: Found  # against the plain model
    worst: Found  # the most harmful at the last visit
    visited: int = -1  # the step
    drafts: Drafts | None = field(default=None, repr=False)  # built at the first mutation

    def to_json(self) -> list[Any]:
        finds = [[text, list(draft.items())] for text, draft in (self.plain, self.worst)]
        return [self.case.position, self.attack, self.edits, finds, self.visited]

    @classmethod
    def from_json(cls, saved: list[Any], case: Callable[[int], Case]) -> "Entry":
        position, attack, edits, finds, visited = saved
        plain, worst = (Found(tuple(text), dict(draft)) for text, draft in finds)
        return cls(case(position), attack, list(map(tuple, edits)), plain, worst, visited)


@dataclass(frozen=True)
class Searches:
    """The attacks on one model. As a `Work`, it makes the entries of new rows."""

    task: Task
    attacker: str
    seed: int

    def __call__(
        self, cases: Iterable[Case], window: int, meter: Meter, tick: Callable[[], None]
    ) -> Iterator[Record]:
        return side_by_side(self.task, map(self._enter, cases), window, meter, tick)

    def _enter(self, case: Case) -> Asking[Record]:
        """A row that the plain model has wrong, or that no attack can edit, teaches nothing."""
        entries = []
        if (yield from score([case.input], case.label))[0] > 0:
            for attack in range(len(self.task.threats)):
                found, edits = yield from self._afresh(case, attack, self.pushes_on)
                if edits or not self._has_menu(attack):
                    entries.append(Entry(case, attack, edits, found, found))
        return {"index": case.position, "entries": entries}

    @property
    def pushes_on(self) -> bool:
        """Whether a search on the plain model goes past its first mistake, as in `evaluate`."""
        return self.attacker == WORST

    def attack(self, case: Case, push_on: bool) -> Asking[tuple[int, list[Texts]]]:
        """Every attack's find for a row, with the row's position."""
        found = [case.input]
        for attack in range(len(self.task.threats)):
            if (yield from score(found[-1:], case.label))[0] > 0 or push_on:
                found.append((yield from self._afresh(case, attack, push_on))[0].text)
        return case.position, found[1:]

    def visit(self, entry: Entry, rng: Random) -> Asking[None]:
        """Replace the entry's worst text by one that harms this model more, if one turns up."""
        case, known = entry.case, dict([entry.worst])
        if entry.edits:
            drafts = entry.drafts = entry.drafts or self._drafts(case, entry.attack)
            mutations = drafts.mutations(entry.worst.draft, entry.edits, rng)
            known |= {drafts.text(draft): draft for draft in mutations}
        else:
            threat = self.task.threats[entry.attack]
            found, _ = yield from rerun(self.task, threat, case.input, case.label, rng)
            known[found.text] = found.draft
        if self.attacker == WORST:
            known.setdefault(*entry.plain)
        scores = yield from score(list(known), case.label)
        entry.worst = Found(*list(known.items())[scores.index(min(scores))])

    def _afresh(self, case: Case, attack: int, push_on: bool) -> Asking[Explored]:
        rng = self._rng(case, attack)
        if self._has_menu(attack):
            return self._drafts(case, attack).explore(rng, push_on)
        return rerun(self.task, self.task.threats[attack], case.input, case.label, rng)

    def _has_menu(self, attack: int) -> bool:
        """A blind attacker, or one short of queries, is not given a better search than its own."""
        threat = self.task.threats[attack]
        searches = STRONGER in threat.searches and threat.max_queries[DIRECT_SEARCH] is None
        return threat.menu is not None and searches

    def _drafts(self, case: Case, attack: int) -> Drafts:
        menu = self.task.threats[attack].menu
        assert menu is not None
        return Drafts(menu(case.input, self._rng(case, attack)), case.label)

    def _rng(self, case: Case, attack: int) -> Random:
        return Random(json.dumps([self.seed, self.task.threats[attack].name, case.input]))
