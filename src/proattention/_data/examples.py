"""Labelled text examples, from any source."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from .._support.errors import InputError
from .columns import TextColumns, choose_columns, could_be_labels, free_columns
from .lists import items_in
from .names import (
    ATTACKED,
    counted,
    fold,
    listing,
    quote,
)
from .sources import read_table
from .table import MAX_TEXT_LENGTH, Skipped, Table, as_number, clean

# "none" and "na" are left out: both are real classes in some data sets.
_NO_LABEL = {"", "-", "?", "n/a", "<na>", "nan", "null"}
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"}


class Example(NamedTuple):
    """One text or a pair, its label as the data names it, and its row in the source, from 1."""

    row: int
    texts: tuple[str, ...]
    label: str


@dataclass(frozen=True)
class Dataset:
    """Examples, with an account of how they were read and what was left out."""

    name: str
    description: str
    examples: tuple[Example, ...]
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    # Where the source both numbers and names its classes: number to name, in order.
    class_names: tuple[tuple[str, str], ...] = ()


def read_examples(
    source: Any,
    *,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read labelled texts from a file, a folder, a Hub data set, a data frame or Python rows.

    Columns are given by name or by number from 1. Two `text_columns` make a sentence pair, and
    "a+b" joins two columns into one text. `subset` picks an AdvGLUE task, a Hub configuration or
    a sheet. Whatever is left out is detected; where that would be a guess, `InputError` says what
    to give.
    """
    with blaming_data(source):
        table = open_table(source, split=split, subset=subset, encoding=encoding)
        return examples_in(table, text_columns, label_column)


@contextmanager
def blaming_data(source: Any) -> Iterator[None]:
    """Inside, an error begins with where the data is."""
    try:
        yield
    except (InputError, OSError) as error:
        where = str(source)[-200:] if isinstance(source, str | os.PathLike) else "data"
        raise InputError(f"{where or Path.cwd().name}: {error}") from error


def open_table(source: Any, **reading: Any) -> Table:
    table = read_table(source, **reading)
    if not table.rows:
        raise InputError(" ".join(["There are no rows of data.", *sum_up(table.skipped)]))
    if len({row.number for row in table.rows}) < len(table.rows):  # records that share a line
        table.rows = [row._replace(number=n) for n, row in enumerate(table.rows, 1)]
    if isinstance(source, str | os.PathLike):
        is_local = str(source).startswith("~") or os.path.lexists(source)
        table.name = Path(source).absolute().name if is_local else str(source)
    return table


def examples_in(table: Table, text_columns: Any, label_column: str | None) -> Dataset:
    """Examples that have one label each."""
    texts, label = choose_columns(table, text_columns, label_column)
    labels, class_names = read_labels(table, label)
    found = [labels[row.cells[label]] for row in table.rows]
    for place in table.lists.get(label, ()):
        if len(own := items_in(table, place, label)) > 1:
            raise InputError(
                f"Row {table.rows[place].number} has several labels, and here each text must have "
                "one. Only evaluate takes several, for a multi-label model: see --task."
            )
        found[place] = "".join(dict(class_names).get(x := spell_label(clean(e)), x) for e in own)
    dataset = build_dataset(table, texts, [label], found)
    return replace(dataset, class_names=class_names)


def sum_up(skipped: Iterable[Skipped]) -> list[str]:
    """Write one sentence for each reason why rows were skipped."""
    by_reason = defaultdict(list)
    for row, reason in sorted(skipped):
        by_reason[reason].append(str(row))
    return [
        f"Skipped row {rows[0]}: {reason}."
        if len(rows) == 1
        else f"Skipped {len(rows):,} rows ({', '.join(rows[:5])}{', ...' * (len(rows) > 5)}): "
        f"{reason}."
        for reason, rows in by_reason.items()
    ]


def build_dataset(
    table: Table, texts: TextColumns, columns: Sequence[int], labels: Sequence[str | None],
    role: str = "label",
) -> Dataset:  # fmt: skip
    """`labels` has each row's label in words, read from `columns`.

    A row with "" is skipped. One with None is a part of an earlier row.
    """
    examples, skipped = [], list(table.skipped)
    for (number, cells), label in zip(table.rows, labels, strict=True):
        if label is None:
            continue
        parts = texts_of(cells, texts)
        if max(map(len, parts)) > MAX_TEXT_LENGTH:
            raise InputError(f"Row {number} is over the limit of {MAX_TEXT_LENGTH:,} characters.")
        if not all(parts) or parts[0] in _SPREADSHEET_ERRORS:
            skipped.append(Skipped(number, "no text"))
        elif not label:
            skipped.append(Skipped(number, f"no {role}"))
        else:
            examples.append(Example(number, parts, label))
    text_names = " and ".join(" + ".join(_column_name(table, i) for i in text) for text in texts)
    label_names = ", ".join(_column_name(table, index) for index in columns[:10])
    roles = f"{'pair' if len(texts) > 1 else 'text'} from {text_names}, {role} from {label_names}"
    if not examples:
        raise InputError(" ".join([f"No row is usable ({roles}).", *sum_up(skipped)]))
    read = {index for text in texts for index in text}
    used = {*read, *columns, *table.attacked}
    if unused := [name for index, name in enumerate(table.columns) if index not in used]:
        roles += f"; {listing(unused)} not used"
    description = (
        f"{table.name}: {counted(len(examples), 'row')}; {', '.join(table.notes)}; {roles}"
    )
    doubted = (set(range(len(table.columns))) - used) | (read if len(texts) > 1 else set())
    warnings = (*table.warnings, *sum_up(skipped), *_about_attacked(table, sorted(doubted)))
    return Dataset(table.name, description, tuple(examples), tuple(sorted(skipped)), warnings)


def texts_of(cells: Sequence[str], texts: TextColumns) -> tuple[str, ...]:
    return tuple(" ".join([cells[i] for i in text if cells[i]]) for text in texts)


def _about_attacked(table: Table, columns: Iterable[int]) -> Iterator[str]:
    free = free_columns(table, set())
    for index in columns:
        name = table.columns[index]
        if ATTACKED.search(fold(name)) and free.get(index) and not could_be_labels(free[index]):
            yield (
                f"The column {quote(name)} seems to hold attacked texts, and was not tried as an "
                "attack. For that, give it to evaluate as --attacked-column."
            )


def _column_name(table: Table, index: int) -> str:
    name = table.columns[index]
    return f"column {name}" if name == str(index + 1) else quote(name)


def is_missing(cell: str) -> bool:
    """Where a number is expected, "NA" is no class either."""
    return not spell_label(cell) or cell.lower() in ("na", "none")


def spell_label(cell: str) -> str:
    """Spell a label one way: 1.0 is "1", and every mark for a missing value is ""."""
    if cell.lower() in _NO_LABEL or cell in _SPREADSHEET_ERRORS:
        return ""
    number = as_number(cell)
    return str(int(number)) if number is not None and number.is_integer() else cell


def read_labels(table: Table, column: int) -> tuple[dict[str, str], tuple[tuple[str, str], ...]]:
    """Map each distinct cell to its label, which is the class's name where the source has one."""
    labels = {cell: spell_label(cell) for cell in {row.cells[column] for row in table.rows}}
    found = set(labels.values()) - {""}
    if found == {"-1"}:
        raise InputError(
            "Every label is -1, the mark of a test split whose labels are hidden. Use the "
            "validation split."
        )
    names = {str(i): n for i, n in enumerate(table.class_names.get(table.columns[column], ()))}
    for first in (0, 1):
        listed = {str(i): n for i, n in enumerate(table.listed_classes, first)}
        if not names and listed and found == listed.keys():
            names = listed
            table.notes.append("class names from classes.txt")
    # Beside 0 and 1 alone, or beside -2, the label -1 may be a point on a scale.
    unlabelled = {"-1": ""} if names or ({"0", "2"} <= found and "-2" not in found) else {}
    renamed = names | unlabelled
    return {cell: renamed.get(label, label) for cell, label in labels.items()}, tuple(names.items())
