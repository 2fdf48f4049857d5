"""A number for each text, or several, each right within a tolerance."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...._data.columns import choose_label, choose_texts, given_texts
from ...._data.examples import build_dataset, is_missing
from ...._data.label_sets import columns_for
from ...._data.lists import items_in
from ...._data.names import quote
from ...._data.table import Table, as_number, clean
from ...._loading.heads import head_of
from ...._models.batching import Batcher
from ...._models.classes import align_outputs
from ...._models.text import LOGITS, Readout
from ...._reports.findings import Finding
from ...._support.errors import InputError
from ...._support.kinds import REGRESSION
from ....attacks.text._words import Texts
from ..criteria import Criterion, Decision, numbers_in
from .base import Head, HeadData, Runner
from .facts import ModelFacts

SCORE_COLUMNS = ("label", "labels", "score", "similarity", "rating", "stars", "value", "target")
SHARE_OF_RANGE = 0.1
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class WithinTolerance(Criterion):
    values: Sequence[float]
    tolerance: float

    def decide(self, texts: Texts, answers: Sequence[Any]) -> Decision:
        found = numbers_in(answers).double()
        errors = (found - torch.tensor(self.values, dtype=torch.float64)).abs()
        is_near = bool((errors <= self.tolerance).all())
        return Decision(1 - errors / self.tolerance, _in_words(found.tolist()), is_near)


class Regression(Head):
    name = REGRESSION
    reads = ("tolerance",)

    def __init__(self, data: HeadData, facts: ModelFacts) -> None:
        if data.label_map:
            raise InputError("--label-map is for classes, and a regression model gives numbers")
        self._all, self.width = facts.names, len(facts.names)
        with data.blamed():
            self._values = self._read(data)
        rows = [self._values[example.row] for example in self.dataset.examples]
        every = [value for row in rows for value in row]
        low, high = min(every), max(every)
        usual = 0.5 if all(map(float.is_integer, every)) else SHARE_OF_RANGE * (high - low)
        self._tolerance = float(data.options.get("tolerance", round(usual, 9)))
        if not self._tolerance:
            raise InputError("every label is the same number, so give --tolerance")
        self._in_unit_range = low >= 0 and high <= 1
        self.settings = {"tolerance": self._tolerance}
        code = "rule_regression_sigmoid" if self._squashes(facts) else "rule_regression"
        self.rule = Finding(code, tolerance=self._tolerance)

    def truth(self, index: int) -> Criterion:
        row, _, label = self.dataset.examples[index]
        return WithinTolerance(label, self._values[row], self._tolerance)

    def runner(self, facts: ModelFacts, batcher: Batcher, max_length: int | None) -> Runner:
        if len(facts.names) != self.width:
            raise InputError(f"it has {len(facts.names)} outputs, and the run's own {self.width}")
        outputs = [0] if self.width == 1 else align_outputs(self._all, facts.names, self._all)
        readout = Readout([[index] for index in outputs], squash=self._squashes(facts))
        return Runner(facts.classifier(readout, batcher, max_length), [outputs, readout.squash])

    def _squashes(self, facts: ModelFacts) -> bool:
        """The pipeline puts a sigmoid on any one output that is not declared as regression."""
        # An adapter's folder loses that declaration, and adapters are trained without one.
        is_saved = getattr(getattr(facts.model, "config", None), "architectures", None)
        is_stock = (is_saved or head_of(facts.model)) and not hasattr(facts.model, "peft_config")
        is_bare = facts.problem != REGRESSION and facts.scale == LOGITS and self.width == 1
        return bool(is_stock) and is_bare and self._in_unit_range

    def _read(self, data: HeadData) -> dict[int, list[float]]:
        table = data.table
        named = columns_for(table, self._all, data.label_column, {}) if self.width > 1 else {}
        columns = [named[i] for i in sorted(named)] or [score_column(data)]
        values, written = {}, [row.cells[column] for row in table.rows for column in columns]
        has_decimal_commas = any("," in x and not _THOUSANDS.fullmatch(x) for x in written)
        for place, (number, _) in enumerate(table.rows):
            cells = [clean(x) for column in columns for x in items_in(table, place, column)]
            cells = [] if any(map(is_missing, cells)) else cells
            numbers = [each for each in map(as_number, cells) if each is not None]
            if any(_THOUSANDS.fullmatch(cell) for cell in cells) and not has_decimal_commas:
                raise InputError(
                    f"Row {number} has the label {quote(cells[0])}, whose comma may mark decimals "
                    "or thousands. Save the numbers with a point for decimals, and no other mark."
                )
            if cells and len(numbers) != self.width:
                raise InputError(
                    f"Row {number} has the label {quote(', '.join(cells))}, and this regression "
                    f"model needs {self.width} number(s)."
                )
            values[number] = numbers
        texts = choose_texts(table, data.text_columns, columns)
        shown = [_in_words(values[row.number]) for row in table.rows]
        self.dataset = build_dataset(table, texts, columns, shown)
        return values


def score_column(data: HeadData) -> int:
    table: Table = data.table
    named = None if data.label_column else table.first_named(SCORE_COLUMNS)
    if named is not None:
        return named
    taken = given_texts(table, data.text_columns)
    fractions = [
        index
        for index in range(len(table.columns))
        if index not in taken and _has_fractions([row.cells[index] for row in table.rows[:1000]])
    ]
    is_clear = len(fractions) == 1 and not data.label_column
    return fractions[0] if is_clear else choose_label(table, taken, data.label_column)


def _has_fractions(cells: Sequence[str]) -> bool:
    numbers = [as_number(cell) for cell in cells if cell]
    return None not in numbers and not all(each.is_integer() for each in numbers)  # type: ignore[union-attr]


def _in_words(numbers: Sequence[float]) -> str:
    return ", ".join(f"{number:.4g}" for number in numbers)
