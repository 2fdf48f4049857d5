"""Read a table of prompts, which may be one bare column."""

import csv
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._support.errors import InputError
from . import Table, read_table
from .files import read_text
from .table import Row, check_shape, clean


def read_prompts(source: Any, headers: Collection[str], **reading: Any) -> Table:
    """`headers` may stand above a bare column, which is then named "prompt"."""
    ending = Path(source).suffix.lower() if isinstance(source, (str, os.PathLike)) else ""
    lines = read_lines(source, reading.get("encoding")) if ending in (".txt", ".csv") else []
    if lines and lines[0].strip(' "').lower() in headers:
        return _one_column(lines, quoted=ending == ".csv", start=1)
    if ending == ".txt" and not any("\t" in line.strip() for line in lines):  # Excel's have tabs
        return _one_column(lines, quoted=False, start=0)
    return read_table(source, **reading)


def _one_column(lines: list[str], quoted: bool, start: int) -> Table:
    """The reader of tables would split such prompts at their commas."""
    check_shape(len(lines) - 1)
    try:
        records = csv.reader(line + "\n" for line in lines)
        texts = [",".join(cells) for cells in records] if quoted else lines
    except csv.Error as error:
        raise InputError(f"The file cannot be read: {error}.") from error
    rows = [Row(number, [clean(text)]) for number, text in enumerate(texts, 1) if text.strip()]
    return Table(["prompt"], rows[start:], ["one column"])


def read_lines(path: Any, encoding: str | None = None) -> list[str]:
    place = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's may raise)
    return read_text(place, encoding).split("\n")
