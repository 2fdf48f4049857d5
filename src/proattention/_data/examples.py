"""Labelled text examples, from any source."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._support.errors import InputError
from .columns import TextColumns, choose_columns
from .names import quote
from .sources import read_table
from .table import MAX_TEXT_LENGTH, Skipped, Table, as_number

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
    is_path = isinstance(source, str | os.PathLike)
    name = str(source) if is_path else "data"
    if is_path and (name.startswith("~") or os.path.lexists(source)):
        name = Path(source).absolute().name
    try:
        table = read_table(source, split=split, subset=subset, encoding=encoding)
        if not table.rows:
            raise InputError(" ".join(["There are no rows of data.", *sum_up(table.skipped)]))
        wanted = [text_columns] if isinstance(text_columns, str) else text_columns or ()
        return _build(name, table, *choose_columns(table, wanted, label_column))
    except (InputError, OSError) as error:
        where = str(source)[-200:] if is_path else name
        raise InputError(f"{where or name}: {error}") from error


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


def _build(name: str, table: Table, texts: TextColumns, label: int) -> Dataset:
    labels, class_names = read_labels(table, label)
    examples, skipped = [], list(table.skipped)
    for number, cells in table.rows:
        parts = tuple(" ".join([cells[i] for i in text if cells[i]]) for text in texts)
        if max(map(len, parts)) > MAX_TEXT_LENGTH:
            raise InputError(f"Row {number} is over the limit of {MAX_TEXT_LENGTH:,} characters.")
        if not all(parts) or parts[0] in _SPREADSHEET_ERRORS:
            skipped.append(Skipped(number, "no text"))
        elif not labels[cells[label]]:
            skipped.append(Skipped(number, "no label"))
        else:
            examples.append(Example(number, parts, labels[cells[label]]))
    text_names = " and ".join(" + ".join(_column_name(table, i) for i in text) for text in texts)
    kind = "pair" if len(texts) > 1 else "text"
    roles = f"{kind} from {text_names}, label from {_column_name(table, label)}"
    if not examples:
        raise InputError(" ".join([f"No row is usable ({roles}).", *sum_up(skipped)]))
    description = f"{name}: {len(examples):,} rows; {', '.join(table.notes)}; {roles}"
    warnings = (*table.warnings, *sum_up(skipped))
    return Dataset(
        name, description, tuple(examples), tuple(sorted(skipped)), warnings, class_names
    )


def _column_name(table: Table, index: int) -> str:
    name = table.columns[index]
    return f"column {name}" if name == str(index + 1) else quote(name)


def spell_label(cell: str) -> str:
    """Spell a label one way: 1.0 is "1", and every mark for a missing value is ""."""
    if cell.lower() in _NO_LABEL or cell in _SPREADSHEET_ERRORS:
        return ""
    number = as_number(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))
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
