"""The one shape that every source is read into, and the limits on its size."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._support.errors import InputError
from .names import fold, listing, quote

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
MAX_LINES = 20_000_000
MAX_TEXT_LENGTH = 100_000
LONGEST_SCORES = 100

_NUMBER = re.compile(r"[-+]?(\d{1,18}([.,]\d*)?|\.\d+)([eE](-\d{1,3}|\+?\d{1,2}))?")
_THOUSANDS_GAP = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))")  # as French Excel has it
_FLAGS = dict.fromkeys(["true", "yes", "y", "x", "relevant"], 1.0)
_FLAGS |= dict.fromkeys(["false", "no", "n", "irrelevant", "notrelevant"], 0.0)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Row(NamedTuple):
    """A row's cells, and where a user finds it: its line, sheet row or position, from 1."""

    number: int
    cells: list[str]


class Skipped(NamedTuple):
    """A row that was left out, and why."""

    row: int
    reason: str


@dataclass
class Table:
    """Rows of clean text cells. Columns without a header are named "1", "2" and so on."""

    columns: list[str]
    rows: list[Row]
    # How it was read, in phrases for the user.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    # For columns of class numbers whose source names the classes: the names, from class 0.
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)
    # Names listed beside the file. They may count from 0 or 1, or belong to another file.
    listed_classes: Sequence[str] = ()
    # The values of cells that hold a list, by column and then by place in `rows`. Their text is "".
    lists: dict[int, dict[int, list[Any]]] = field(default_factory=dict)
    # Texts as they were before `clean`, where they differ and a row has lists that may point there.
    raw: dict[tuple[int, int], str] = field(default_factory=dict)  # by place in `rows`, and column
    name: str = "data"  # of its source
    attacked: Sequence[int] = ()  # the columns of attacked texts, which take no other role

    def first_named(self, names: Iterable[str]) -> int | None:
        """The column that has the earliest of these folded names, if any has one."""
        folded = list(map(fold, self.columns))
        return next((folded.index(name) for name in names if name in folded), None)

    def find(self, name: str) -> int:
        """Give the index of the column with this name, or with this number counted from 1."""
        matches = [i for i, column in enumerate(self.columns) if column == name] or [
            i for i, column in enumerate(self.columns) if fold(column) == fold(name)
        ]
        if len(matches) > 1:
            numbers = " or ".join(str(index + 1) for index in matches)
            raise InputError(f"Several columns are named {quote(name)}. Give a number: {numbers}.")
        if matches:
            return matches[0]
        if number := as_index(name, len(self.columns) + 1):
            return number - 1
        raise InputError(
            f"There is no column {quote(name)}. The columns are {listing(self.columns)}."
        )


def clean(value: Any) -> str:
    """Turn a cell into trimmed, composed Unicode. Missing values, lists and bytes become ""."""
    if not isinstance(value, str):
        if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
            value = value.item()
        missing = value is None or (isinstance(value, float) and math.isnan(value))
        return "" if missing or hasattr(value, "__len__") else str(value)
    if not value.isascii():
        # JSON can hold half of a surrogate pair, which no tokenizer accepts.
        value = unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", value))
    return value.replace("\0", "").strip()


def as_number(cell: str) -> float | None:
    """Read a cell as a number, however a spreadsheet wrote it: 1, 1.0, 1,0 or 1E+00."""
    if not cell.isascii() and len(cell) < 100:
        cell = unicodedata.normalize("NFKC", _THOUSANDS_GAP.sub("", cell)).replace("\u2212", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def as_index(cell: str, count: int) -> int | None:
    """A whole number below `count`. Python refuses to read one of thousands of digits."""
    return int(cell) if cell.isdecimal() and len(cell) < 19 and int(cell) < count else None


def as_flag_value(cell: str) -> float | None:
    """A number, or 1 and 0 for the words by which people say yes and no."""
    return _FLAGS.get(fold(cell), as_number(cell))


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"The data is over the limit of {MAX_BYTES >> 20} MiB. Use a sample of it."
        )


def check_shape(rows: int, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"The data is over the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    if columns > MAX_COLUMNS:
        raise InputError(f"The data is over the limit of {MAX_COLUMNS:,} columns.")
    check_cells(rows * columns)


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"The data is over the limit of {MAX_CELLS:,} cells. Use a sample of it.")


def lines_of(text: str) -> list[str]:
    """Not splitlines(), which also breaks at characters that occur inside sentences."""
    if text.count("\n") > MAX_LINES:
        raise InputError(f"The file is over the limit of {MAX_LINES:,} lines. Use a sample of it.")
    return text.split("\n")


def from_records(records: Iterable[tuple[int, Any]], note: str) -> Table:
    """Build a table from numbered records: mappings, or sequences such as (text, label)."""
    columns: dict[str, int] = {}
    rows: list[Row] = []
    lists: dict[int, dict[int, list[Any]]] = {}
    raw: dict[tuple[int, int], str] = {}
    for number, record in records:
        cells, changed, has_list = [""] * len(columns), {}, False
        for name, value in _fields(number, record):
            index = columns.setdefault(name, len(columns))
            if index == len(cells):
                cells.append("")
            cells[index] = clean(value)
            if not cells[index] and (items := _items(value)) is not None:
                lists.setdefault(index, {})[len(rows)], has_list = items, True
            elif isinstance(value, str) and value != cells[index]:
                changed[len(rows), index] = value
        raw |= changed if has_list else {}
        rows.append(Row(number, cells))
        check_shape(len(rows), len(columns))
    for row in rows:
        row.cells.extend([""] * (len(columns) - len(row.cells)))
    return Table([clean(name) for name in columns], rows, [note], lists=lists, raw=raw)


def _items(value: Any) -> list[Any] | None:
    """A list's values. A long one of numbers is an embedding or a picture, and is dropped."""
    if not (isinstance(value, list | set | frozenset) or getattr(value, "ndim", 0) == 1):
        return None
    items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    is_vector = len(items) > LONGEST_SCORES and "float" in type(items[0]).__name__
    return None if is_vector else list(items)


def _fields(number: int, record: Any) -> Iterable[tuple[str, Any]]:
    """Name a record's values. One level of nesting is opened: `data.text`, or `1.2` in a pair."""
    items = _named(record)
    if items is None:
        raise InputError(
            f"Row {number} is {quote(str(record))}, not a record. Each row needs a text and a "
            'label, as in {"text": "...", "label": 1}.'
        )
    for name, value in items:
        inner = _named(value) if isinstance(value, dict | tuple) else None
        if inner is None:
            yield str(name), value
        else:
            yield from ((f"{name}.{key}", item) for key, item in inner)


def _named(record: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(record, dict | Mapping):
        return record.items()
    if hasattr(record, "_asdict"):
        return record._asdict().items()
    return enumerate(record, 1) if isinstance(record, list | tuple) else None
