"""Labelled text examples, from any source. Columns are chosen by name, then by content."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from .._support.errors import InputError
from .names import LABEL_COLUMNS, PAIR_COLUMNS, TEXT_COLUMNS, TITLE_COLUMNS, fold, listing, quote
from .sources import read_table
from .table import MAX_TEXT_LENGTH, Skipped, Table, as_number

# "none" and "na" are left out: both are real classes in some data sets.
_NO_LABEL = {"", "-", "?", "n/a", "<na>", "nan", "null"}
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"}
_SAMPLE_ROWS = 1000

# One text or a pair; each is the columns that are joined to make it.
TextColumns = list[list[int]]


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


def choose_columns(
    table: Table, text_columns: Sequence[str], label_column: str | None
) -> tuple[TextColumns, int]:
    if len(text_columns) > 2:
        raise InputError("Give --text-column once, or twice for a pair. Join columns as 'a+b'.")
    texts = [_find_joined(table, str(name)) for name in text_columns]
    taken = {index for text in texts for index in text}
    free, label = _free_columns(table, taken), choose_label(table, taken, label_column)
    if label in taken:
        raise InputError("The same column is given as both text and label.")
    labels = free.pop(label)
    return texts or _texts_by_name(table, free) or _texts_by_content(table, free, labels), label


def choose_label(table: Table, taken: set[int], name: str | None) -> int:
    return _label(table, _free_columns(table, taken)) if name is None else table.find(str(name))


def _free_columns(table: Table, taken: set[int]) -> dict[int, list[str]]:
    """A sample of the cells of each column that has no role yet."""
    step = max(1, len(table.rows) // _SAMPLE_ROWS)
    sample = zip(*(row.cells for row in table.rows[::step]), strict=True)
    return {i: list(filter(None, cells)) for i, cells in enumerate(sample) if i not in taken}


def _find_joined(table: Table, name: str) -> list[int]:
    return [table.find(part) for part in ([name] if name in table.columns else name.split("+"))]


def _named(table: Table, free: dict[int, list[str]], names: Sequence[str]) -> list[int]:
    return [index for index in free if fold(table.columns[index]) in names]


def _only(table: Table, candidates: list[int], role: str, advice: str = "") -> int:
    if len(candidates) == 1:
        return candidates[0]
    names = listing(table.columns[index] for index in candidates or range(len(table.columns)))
    problem = (
        f"The {role} could be in any of the columns {names}"
        if candidates
        else f"None of the columns ({names}) looks like a {role}"
    )
    raise InputError(f"{problem}. Choose with --{role}-column{advice}.")


def _label(table: Table, free: dict[int, list[str]]) -> int:
    for names in LABEL_COLUMNS:
        if found := _named(table, free, names):
            return _only(table, found, "label")
    short = [index for index, cells in free.items() if _could_be_labels(cells)]
    repeating = [index for index in short if 1 < len(set(free[index])) <= len(free[index]) / 2]
    numeric = [index for index in short if as_number(free[index][-1]) is not None]
    if len(table.columns) == 2 and len(numeric) == 1 and numeric[0] in repeating:
        return numeric[0]
    if not repeating and len(table.rows) < 20 and len(table.columns) > 1:
        # Too few rows for labels to repeat: numbers, or else the only column of single words.
        return _only(table, numeric or [i for i in short if _words(free[i]) == 1], "label")
    constant = [index for index in short if len(set(free[index])) == 1]
    return _only(table, repeating or constant, "label")


def _could_be_labels(cells: list[str]) -> bool:
    return bool(cells) and _words(cells) <= 3 and fmean(map(len, cells)) <= 30


def _texts_by_name(table: Table, free: dict[int, list[str]]) -> TextColumns | None:
    for pair in PAIR_COLUMNS:
        found = [_named(table, free, [name]) for name in pair]
        if all(found):
            return [[_only(table, indices, "text")] for indices in found]
    for names in TEXT_COLUMNS:
        if bodies := _named(table, free, names):
            return [[*_named(table, free, TITLE_COLUMNS)[:1], _only(table, bodies, "text")]]
    return None


def _texts_by_content(table: Table, free: dict[int, list[str]], labels: list[str]) -> TextColumns:
    worded = [i for i, cells in free.items() if sum(map(_has_letters, cells)) > len(cells) / 2]
    prose = [index for index in worded if _is_prose(free[index])]
    # A column of tags must not stand in for a missing text.
    worded = [i for i in worded if _words(free[i]) > 1.5 or 2 * len(set(free[i])) > len(free[i])]
    if len(prose) == 2:
        first, second = prose
        if "entailment" in map(fold, labels):
            return [[first], [second]]
        if _is_headline(free[first], free[second]):
            return [[first, second]]
    advice = ": twice for a sentence pair, or as 'a+b' to join two" if len(prose) > 1 else ""
    return [[_only(table, prose or worded, "text", advice)]]


def _has_letters(cell: str) -> bool:
    return as_number(cell) is None and any(map(str.isalpha, cell))


def _is_prose(cells: list[str]) -> bool:
    unspaced_script = fmean(sum(ord(c) >= 0xE00 for c in cell[:20]) for cell in cells) >= 5
    return _words(cells) >= 2.5 or unspaced_script


def _is_headline(first: list[str], second: list[str]) -> bool:
    """A title is much shorter than its story, and unlike a question or a claim has no full stop."""
    stops = fmean(cell.endswith((".", "?", "!")) for cell in first)
    return stops < 0.25 and 2.5 * fmean(map(len, first)) < fmean(map(len, second))


def _words(cells: list[str]) -> float:
    return fmean(cell.count(" ") + 1 for cell in cells)
