"""Charmer (Abad Rocamora et al., ICML 2024): greedy edits of single characters, anywhere.

A text of L characters has 2L + 1 positions. An odd one is a character, which can be replaced or
deleted, and an even one is a gap, where a character can be inserted.
"""

import math
import string
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise, zip_longest
from random import Random
from typing import Any, NamedTuple

from .._protocol import DIRECT, ConfiguredAttack, Probe, Search
from ._boundaries import chunk_spans
from ._configure import BuiltInAttack, describe_limits
from ._limits import Constraints, Limits, override
from ._resources import Library
from ._searches import lowest_first
from ._words import Texts

POSITIONS, EDITS = 20, 10  # the paper's n and k
ALPHABET = string.ascii_lowercase + string.digits + string.punctuation + " "
LEAST_PER_STEP = 16  # queries
RUN_ENDS = 250  # characters at each end of an unbroken string or gap; its middle is not tried


@dataclass(frozen=True)
class Charmer(BuiltInAttack):
    """`rule` is a further limit, which the search then spends no queries on breaking."""

    name: str = "charmer"
    rule: Callable[[Texts, Texts], bool] | None = None

    limits = Limits(max_edit_distance=EDITS)
    departures = ("In a pair it edits only the second text, whatever the task.",)

    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        limits = override(self.limits, chosen)
        constraints = Constraints(limits, library, keep_premise=True, own_rule=self.rule)
        return ConfiguredAttack(
            self.name, {DIRECT: partial(charmer_search, constraints)}, constraints,
            {DIRECT: limits.max_queries}, describe_limits(limits, library),
            self.substitutes(limits), departures=self.departures,
            thresholds=self.thresholds(limits) | constraints.thresholds(),
        )  # fmt: skip

    def thresholds(self, limits: Limits) -> dict[str, float]:
        found: dict[str, float] = {
            "positions_per_step": POSITIONS,
            "steps": limits.max_edit_distance or EDITS,
            "least_alphabet_size": len(ALPHABET),
            "characters_at_each_end_of_a_string": RUN_ENDS,
        }
        if limits.max_queries is not None:
            found["least_queries_per_step"] = min(LEAST_PER_STEP, limits.max_queries // 4)
        return found

    def substitutes(self, limits: Limits) -> list[str]:
        notes = [
            "the alphabet is ASCII and the example's own characters, not the data set's",
            "the true label's log-odds stand in for the margin loss",
        ]
        if limits.max_queries is not None:
            notes.append("a step tries only the positions and characters that its queries allow")
        return notes


class CharacterEdit(NamedTuple):
    position: int
    character: str  # "" deletes

    def apply(self, text: str) -> str:
        return text[: self.position // 2] + self.character + text[(self.position + 1) // 2 :]

    def moved(self, position: int) -> int:
        """Where a position lies once this edit is made."""
        growth = 2 * (len(self.character) - self.position % 2)
        return position + growth if position > self.position else position


def _ends(positions: range) -> Sequence[int]:
    kept = 2 * RUN_ENDS
    return positions if len(positions) <= 2 * kept else [*positions[:kept], *positions[-kept:]]


def charmer_search(constraints: Constraints, original: Texts, rng: Random) -> Search:
    return _CharmerSearch(constraints, original, rng).run()


class _CharmerSearch:
    """Edits the last text of an example, as the paper edits a pair's hypothesis."""

    def __init__(self, constraints: Constraints, original: Texts, rng: Random) -> None:
        self.constraints, self.original, self.rng = constraints, original, rng
        self.text, self.asked = original[-1], {original}
        capitals = string.ascii_uppercase * any(map(str.isupper, self.text))
        self.alphabet = ["", *sorted({*ALPHABET, *capitals, *self.text})]
        # What a short step has to go on: earlier steps' positions and edits, most harmful first.
        self.ranked: list[int] = []
        self.runners_up: list[CharacterEdit] = []
        self.tested: set[int] = set()

    def run(self) -> Search:
        edits_left = self.constraints.limits.max_edit_distance or EDITS
        while edits_left:
            queries, spent = self._share(edits_left), len(self.asked)
            best = yield from self._step(queries)
            if best is not None:
                self._make(best)
                edits_left -= 1
            elif queries is None or len(self.asked) == spent:
                return

    def _share(self, edits_left: int) -> int | None:
        """The queries for the next step, or None if it can afford all that the paper tries."""
        budget = self.constraints.limits.max_queries
        if budget is None:
            return None
        left = budget - len(self.asked)
        # The first step has no ranking to start from, so it gets a double share.
        share = left // edits_left if self.tested else 2 * left // (edits_left + 1)
        share = min(max(share, min(LEAST_PER_STEP, budget // 4), 2), left)
        return None if share >= len(self._places()) + POSITIONS * len(self.alphabet) else share

    def _step(self, queries: int | None) -> Generator[Any, list[float], CharacterEdit | None]:
        """Test a space at the positions, then try the alphabet at the most harmful of them."""
        spent = len(self.asked)
        tests = list(map(self._test, self._positions(queries)))
        tests = lowest_first(tests, (yield Probe(self._inputs(tests))))
        positions = [test.position for test in tests]
        if queries is None:
            tries = [CharacterEdit(p, c) for p in positions[:POSITIONS] for c in self.alphabet]
        else:
            tries = self._sample(positions, queries - (len(self.asked) - spent))
        # Inserting nothing leaves the text as it is. It comes first, and so wins a tie.
        choices = [CharacterEdit(0, ""), *self._allowed([*tests[:POSITIONS], *tries])]
        best, *others = lowest_first(choices, (yield self._inputs(choices)))
        self.tested.update(positions)
        self.ranked = positions
        self.runners_up = [] if best is choices[0] else others[: others.index(choices[0])]
        return None if best is choices[0] else best

    def _test(self, position: int) -> CharacterEdit:
        on_space = position % 2 and self.text[position // 2] == " "
        return CharacterEdit(position, "" if on_space else " ")

    def _positions(self, queries: int | None) -> list[int]:
        """All that the limits leave open. A short step takes the best so far, and new ones."""
        if queries is None:
            return list(filter(self._is_open, self._places()))
        count = max(queries // 2, 1) if self.tested else max(2 * queries // 3, 1)
        order = [*self.ranked[: count // 2], *self._word_by_word()]
        return list(islice(filter(self._is_open, dict.fromkeys(order)), count))

    def _places(self) -> list[int]:
        edges = [0, *chain.from_iterable(chunk_spans(self.text)), len(self.text)]
        parts = (_ends(range(2 * start, 2 * end)) for start, end in pairwise(edges))
        return [*chain.from_iterable(parts), 2 * len(self.text)]

    def _word_by_word(self) -> list[int]:
        """Every position, in an order that tests each word once before any word twice."""
        turns: dict[int, float] = dict.fromkeys(self._places(), math.inf)
        for start, end in chunk_spans(self.text):
            inside = _ends(range(2 * start, 2 * end))[1:]
            done = len(self.tested.intersection(inside))
            new = [p for p in self.rng.sample(inside, len(inside)) if p not in self.tested]
            # Of words tested equally often the longer go first, since they say more.
            turns |= {p: done + turn + 1 / len(inside) for turn, p in enumerate(new)}
        return sorted(self.rng.sample(list(turns), len(turns)), key=turns.__getitem__)

    def _is_open(self, position: int) -> bool:
        letter = "y" if self.text.startswith("x", position // 2) else "x"
        edits = self._test(position), CharacterEdit(position, letter)
        return any(self.constraints.by_word(self.original, self._input(each)) for each in edits)

    def _sample(self, positions: Sequence[int], queries: int) -> list[CharacterEdit]:
        """The last step's runners-up, then random characters at a few of the best positions."""
        top = positions[: min(POSITIONS, max(math.isqrt(max(queries, 0) // 2), 1))]
        columns = [[CharacterEdit(p, c) for c in self._shuffled_alphabet()] for p in top]
        drawn = (edit for row in zip(*columns, strict=True) for edit in row)
        edits = dict.fromkeys([*self.runners_up[: queries // 4], *drawn])
        new = (edit for edit in edits if self._input(edit) not in self.asked)
        fitting = (e for e in new if self.constraints.by_word(self.original, self._input(e)))
        return list(islice(fitting, max(queries, 0)))

    def _shuffled_alphabet(self) -> list[str]:
        """Letters take every other turn: most signs only split a word, as the space did."""
        shuffled = self.rng.sample(self.alphabet, len(self.alphabet))
        letters = [each for each in shuffled if each.isalpha() or not each]
        signs = [each for each in shuffled if each and not each.isalpha()]
        return [each for pair in zip_longest(letters, signs) for each in pair if each is not None]

    def _allowed(self, edits: Iterable[CharacterEdit]) -> list[CharacterEdit]:
        distinct = {self._input(edit): edit for edit in edits if edit.apply(self.text) != self.text}
        fitting = [each for each in distinct if self.constraints.by_word(self.original, each)]
        near = self.constraints.near(self.original, fitting)
        return [distinct[each] for each, ok in zip(fitting, near, strict=True) if ok]

    def _make(self, edit: CharacterEdit) -> None:
        self.text = edit.apply(self.text)
        self.tested = set(map(edit.moved, self.tested))
        self.ranked = [edit.moved(p) for p in self.ranked if abs(p - edit.position) > 1]
        self.runners_up = [
            CharacterEdit(edit.moved(p), character)
            for p, character in self.runners_up
            if abs(p - edit.position) > 1
        ]

    def _input(self, edit: CharacterEdit) -> Texts:
        return *self.original[:-1], edit.apply(self.text)

    def _inputs(self, edits: Iterable[CharacterEdit]) -> list[Texts]:
        inputs = list(map(self._input, edits))
        self.asked.update(inputs)
        return inputs
