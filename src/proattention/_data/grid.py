"""Find the table in a grid of cells: the title rows above it, its header and its width."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from .names import KNOWN_COLUMNS, fold
from .table import Row, Skipped, Table, as_number, check_bytes, check_cells, check_shape

_TOP_ROWS = 20
_SAMPLE_ROWS = 500

Mend = Callable[[list[Row], Table], Iterable[Row]]


def from_grid(rows: list[Row], note: str, mend: Mend) -> Table:
    """Build a table from `filled_rows`. `mend` may repair rows that are wider than the table."""
    if not rows:
        return Table([], [], [note])
    sample = [row.cells for row in rows[:_SAMPLE_ROWS]]
    width = _usual_width(sample)
    at = _named_header(sample)
    at = _unknown_header(sample, width) if at is None else at
    if at is None:
        header: list[str] = []
        start = next(i for i, cells in enumerate(sample) if len(cells) >= min(width, 2))
        table = Table([str(i + 1) for i in range(width)], [], [note, "no header"])
    else:
        header, start = sample[at], at + 1
        names = [name or str(i + 1) for i, name in enumerate(header)]
        table = Table(names, [], [note, f"header in row {rows[at].number}"])
    table.skipped = [Skipped(row.number, "above the table") for row in rows[: start - bool(header)]]
    if len(rows) > start and _is_total(rows[-1].cells):
        table.skipped.append(Skipped(rows.pop().number, "a total below the table"))
    # Files joined end to end repeat their header.
    _fill(table, [row for row in rows[start:] if row.cells != header], mend)
    return table


def filled_rows(grid: Iterable[Row]) -> list[Row]:
    """The limits are checked as the rows come. A sheet stores a repeated text only once."""
    rows, cells, characters = list[Row](), 0, 0
    for row in grid:
        while row.cells and not row.cells[-1]:
            row.cells.pop()
        if row.cells:
            rows.append(row)
            cells += len(row.cells) * (len(rows) > _TOP_ROWS + 1)  # those may be no rows of data
            check_shape(len(rows) - _TOP_ROWS - 1)
            check_cells(cells)
            check_bytes(characters := characters + sum(map(len, row.cells)))
    return rows


def _is_total(cells: list[str]) -> bool:
    words = [cell for cell in cells[:50] if cell and as_number(cell) is None]
    return len(words) == 1 and fold(words[0]) in ("total", "totals", "grandtotal", "sum")


def _fill(table: Table, rows: list[Row], mend: Mend) -> None:
    width = len(table.columns)
    check_shape(len(rows), width)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    table.rows = [row for row in rows if len(row.cells) == width]
    for row in list(mend([row for row in rows if len(row.cells) > width], table)):
        if len(row.cells) == width:
            table.rows.append(row)
        else:
            table.skipped.append(Skipped(row.number, f"more than {width} cells"))
    table.rows.sort(key=lambda row: row.number)


def drop_margin(rows: list[Row], table: Table) -> Iterable[Row]:
    """Mend a sheet's rows: cells cannot have slipped, so the extra ones are notes in the margin."""
    return (Row(number, cells[: len(table.columns)]) for number, cells in rows)


def _usual_width(sample: list[list[str]]) -> int:
    widths = Counter(map(len, sample))
    return max(widths, key=lambda width: (widths[width], width))


def _could_be_header(sample: list[list[str]], at: int) -> bool:
    """Names are short, and differ from the values below them."""
    cells = sample[at]
    below = [row for row in sample[at + 1 :] if row != cells]
    return all(
        len(cell) <= 80 and (not cell or cell not in _column(below, index))
        for index, cell in enumerate(cells[:50])
    )


def _named_header(sample: list[list[str]]) -> int | None:
    """Find the top row with the most well-known column names."""
    numbers = [cell for cell in sample[0] if cell]
    if len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]:
        return 0  # pandas numbers the columns that have no name
    fewest_cells = min(_usual_width(sample), 2)
    scores = {
        at: sum(fold(cell) in KNOWN_COLUMNS for cell in cells)
        for at, cells in enumerate(sample[:_TOP_ROWS])
        if len(cells) >= fewest_cells
        and all(as_number(cell) is None for cell in cells)
        and _could_be_header(sample, at)
    }
    return max((at for at in scores if scores[at]), key=scores.__getitem__, default=None)


def _unknown_header(sample: list[list[str]], width: int) -> int | None:
    """Find the last top row that has words where the rest has numbers or a few classes."""
    body = [cells for cells in sample[min(_TOP_ROWS, len(sample) // 2) :] if len(cells) == width]
    tests = [(i, test) for i in range(min(width, 50)) if (test := _value_test(_column(body, i)))]
    header = None
    for at, cells in enumerate(sample[:_TOP_ROWS]):
        if not tests or any(index < len(cells) and fits(cells[index]) for index, fits in tests):
            break
        if len(cells) == width and _could_be_header(sample, at) and not _is_prose(cells):
            header = at
    return header


def _value_test(values: Sequence[str]) -> Callable[[str], bool] | None:
    """Give a test for belonging in this column, if its values are regular enough to have one."""
    filled = [value for value in values if value]
    if filled and sum(as_number(value) is not None for value in filled) > 0.9 * len(filled):
        return lambda cell: as_number(cell) is not None
    classes = set(filled)
    return classes.__contains__ if 0 < 3 * len(classes) <= len(filled) else None


def _is_prose(cells: list[str]) -> bool:
    return any(len(cell.split()) > 4 or cell.endswith((".", "!")) for cell in cells)


def _column(rows: list[list[str]], index: int) -> list[str]:
    return [cells[index] for cells in rows if index < len(cells)]
