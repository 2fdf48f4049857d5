"""Text with one row a line: CSV, TSV and their kin, and lines that start with their label."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from .._support.errors import InputError
from .grid import drop_margin, filled_rows, from_grid
from .table import MAX_ROWS, MAX_TEXT_LENGTH, Row, Table, check_shape, clean, from_records, lines_of

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_SAMPLE_LINES = 300
_LONGEST_LINE = 10 * MAX_TEXT_LENGTH
_EXCEL_HINT = re.compile(r'"?sep=(.)"?')
_LABEL_FIRST = re.compile(r"\s*(?:__label__(\S+)|([-+]?\w[\w/-]*))(?:[^\S\t]+(.*)|$)", re.DOTALL)
_LONG_QUOTED = re.compile(
    rf'(?<![^,;|\t\n])"((?:[^"]|""){{{MAX_TEXT_LENGTH + 1},}}+)"(?![^,;|\t\n])'
)
_LIKE_A_ROW = re.compile(r"^[\w-]+[,;|]\S|^(__label__\S+|\d+) |[,;|] ?[\w-]+$")
_FASTTEXT_LABEL = re.compile(r"__label__(\S+)")
_LABEL_LAST = re.compile(r"[,;|] ?[\w-]+$")


def read_delimited(text: str) -> Table:
    # A quick refusal. Blank lines, titles and quoted line breaks make no rows.
    if text.count("\n") > 2 * MAX_ROWS + 100 and '"' not in text:
        check_shape(text.count("\n") // 2 - 50)
    lines = lines_of(text)
    _check_quoted_cells(text)
    if max(map(len, lines)) > _LONGEST_LINE:
        raise InputError(f"A line is over the limit of {_LONGEST_LINE:,} characters.")
    if hint := _EXCEL_HINT.fullmatch(lines[0]):
        return _read_separated(["", *lines[1:]], hint[1])
    sample = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
    separator = max(fits, key=fits.__getitem__)
    if fits["\t"] < 0.9 and _starts_with_labels(sample, fits[separator]):
        return from_records(_label_first(lines), "label-first text")
    return _read_separated(lines, separator)


def _check_quoted_cells(text: str) -> None:
    """Refuse an overlong cell with line breaks, unless two stray quotes enclose ordinary rows."""
    for match in _LONG_QUOTED.finditer(text):
        lines = match[1].split("\n")[:_SAMPLE_LINES]
        rows = sum(
            bool(_LIKE_A_ROW.search(f"{line[:40]}\0{line[-40:]}")) or "\t" in line for line in lines
        )
        if 2 * rows < len(lines):
            row = text.count("\n", 0, match.start(1)) + 1
            raise InputError(f"Row {row} is over the limit of {MAX_TEXT_LENGTH:,} characters.")


def _fit(sample: list[str], separator: str) -> float:
    """Score a separator from 0 to 1: it should split every row, and into as many cells."""
    widths = Counter(len(row.cells) for row, _ in _records(sample, separator))
    split = [count for width, count in widths.items() if width > 1]
    return (sum(split) + max(split)) / (2 * widths.total()) if split else 0.0


def _starts_with_labels(sample: list[str], separator_fit: float) -> bool:
    """Tell whether lines start with a number, a fastText label or one of a few words."""
    matches = [match for line in sample if (match := _LABEL_FIRST.fullmatch(line)) and match[3]]
    ending_in_label = sum(bool(_LABEL_LAST.search(line[-40:])) for line in sample)
    if len(matches) <= 0.8 * len(sample) or ending_in_label > 0.8 * len(sample):
        return False
    marked = sum(bool(match[1] or match[2].lstrip("+-").isdecimal()) for match in matches)
    first_words = {match[1] or match[2] for match in matches}
    are_few_words = separator_fit < 0.9 and 4 * len(first_words) <= len(matches)
    return marked >= 0.9 * len(matches) or are_few_words


def _label_first(lines: list[str]) -> Iterator[tuple[int, dict[str, str | list[str]]]]:
    for number, line in enumerate(lines, 1):
        if len(labels := _FASTTEXT_LABEL.findall(line)) > 1:
            yield number, {"label": labels, "text": _FASTTEXT_LABEL.sub("", line)}
        elif match := _LABEL_FIRST.fullmatch(line):
            yield number, {"label": match[1] or match[2], "text": match[3]}
        elif line.strip():
            yield number, {"label": "", "text": line}


def _read_separated(lines: list[str], separator: str) -> Table:
    broken, widths, end_empty = list[int](), set[int](), set[bool]()

    def parsed() -> Iterator[Row]:
        for (number, cells), well_quoted in _records(lines, separator):
            broken.extend([number] * (not well_quoted))
            widths.update([len(cells)] * any(cells))
            end_empty.add(number > 1 and cells[-1:] == [""])
            yield Row(number, list(map(clean, cells)))

    rows, note = filled_rows(parsed()), f"{_SEPARATORS.get(separator, repr(separator))}-separated"
    if broken and separator == "\t":
        # Such files are written without quoting, so their quotes all belong to the text.
        rows.clear()
        rows = filled_rows(Row(n, [*map(clean, x.split("\t"))]) for n, x in enumerate(lines, 1))
        note, broken = note + " without quoting", []
    # A spreadsheet pads every row to one width, so none of its cells can have slipped.
    is_sheet = len(widths) == 1 and True in end_empty
    mend = drop_margin if is_sheet else partial(_split_at_label, lines, separator)
    table = from_grid(rows, note, mend)
    if broken:
        table.warnings.append(
            f"Quotes do not balance in {len(broken):,} of the rows, first in row {broken[0]}. "
            "They were read as part of the text."
        )
    return table


def _records(lines: list[str], separator: str) -> Iterator[tuple[Row, bool]]:
    """Parse with quoting. A line whose quotes make no sense is split as it stands, and marked."""
    start = 0
    while start < len(lines):
        offset = start
        rest = (lines[index] + "\n" for index in range(offset, len(lines)))
        reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                end = offset + reader.line_num
                if separator == "\t" and _are_whole_rows(lines[start:end], len(cells)):
                    raise csv.Error
                yield Row(start + 1, cells), True
                start = end
        except csv.Error as error:
            if "limit" in str(error) and len(lines[start]) > MAX_TEXT_LENGTH:
                message = f"Row {start + 1} is over the limit of {MAX_TEXT_LENGTH:,} characters."
                raise InputError(message) from error
            yield Row(start + 1, lines[start].split(separator)), False
            start += 1


def _are_whole_rows(lines: list[str], width: int) -> bool:
    """Tell whether two stray quotes have swallowed rows, rather than enclosed a line break."""
    return len(lines) > 1 and all(line.count("\t") == width - 1 for line in lines if line)


def _split_at_label(lines: list[str], separator: str, rows: list[Row], table: Table) -> list[Row]:
    """In a table of only text and label, separators left unquoted belong to the text."""
    if len(table.columns) != 2 or not rows:
        return rows
    columns = {side: [row.cells[side] for row in table.rows] for side in (0, -1)}
    side = min(columns, key=lambda side: sum(map(len, columns[side])))
    labels = set(columns[side])
    mended = []
    for number, cells in rows:
        line = lines[number - 1]
        if cells[side] in labels and line.count(separator) == len(cells) - 1:
            parts = line.rsplit(separator, 1) if side else line.split(separator, 1)
            cells = [clean(part) for part in parts]
        mended.append(Row(number, cells))
    return mended
