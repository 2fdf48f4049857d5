"""Any number of labels for each text: a 0/1 column for each label, or one column of lists."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._support.errors import InputError
from .columns import choose_label, choose_texts, find_joined, given_texts
from .examples import Dataset, build_dataset, is_missing, spell_label
from .label_map import as_flag, class_key, find_class, usual_spellings
from .lists import holds_lists, is_given, items_in
from .names import LABEL_COLUMNS, fold, listing, quote
from .table import Table, as_flag_value, as_index, clean

NO_LABELS = "(none)"
_PARTS = re.compile(r"[^,;|\s]+")
_SEPARATORS = re.compile(r"[,;|+]")
_NONE = {"none", "clean", "ok", "safe", "benign", "normal", "neutral", "harmless", "ham", "(none)"}
_SKIP = "skip"


class LabelSetData(NamedTuple):
    dataset: Dataset
    judged: list[int]  # the model's labels that the data speaks of
    by_row: dict[int, set[int]]


def columns_for(
    table: Table, names: Sequence[str], label_column: str | None, renamed: Mapping[Any, Any]
) -> dict[int, int]:
    """From the model's outputs to the columns that are named after them."""
    given = find_joined(table, label_column) if label_column else range(len(table.columns))
    renames = {fold(str(key)): str(name) for key, name in renamed.items()}
    found = {}
    for column in given:
        name = table.columns[column].removeprefix("labels.").removeprefix("label.")
        output = None if name.isdecimal() else find_class(renames.get(fold(name), name), names)
        if output is not None and column not in table.attacked:
            found[output] = column
    if label_column and len(given) > 1 and len(found) < len(given):
        if len(given) != len(names) or found:
            raise InputError(
                f"The label columns must be named as the model's labels: {listing(names)}."
            )
        return dict(enumerate(given))
    return found


def flag_columns(table: Table) -> list[int]:
    """Those that hold only 0 and 1."""
    columns = zip(*(row.cells for row in table.rows[:1000]), strict=True)
    values = ({as_flag_value(cell) for cell in cells if cell} for cells in columns)
    return [index for index, own in enumerate(values) if own and own <= {0, 1}]


def has_label_sets(
    table: Table, names: Sequence[str], text_columns: Any, label_column: str | None
) -> bool:
    """Whether some row has no label or several, which a model that picks one class cannot give."""
    places = range(len(table.rows))
    try:
        if len(named := columns_for(table, names, label_column, {})) > 1:
            sets = (_from_flags(table, place, named) for place in places)
            return any(each is not None and len(each) != 1 for each in sets)
        column = choose_label(table, given_texts(table, text_columns), label_column)
    except InputError:
        return False
    sizes = (len(items_in(table, x, column)) for x in places if is_given(table, x, column))
    return holds_lists(table, column) and any(size != 1 for size in sizes)


def labels_named(table: Table, text_columns: Any, label_column: str | None) -> list[str]:
    column = choose_label(table, given_texts(table, text_columns), label_column)
    names = (name for place in range(len(table.rows)) for name in _names(table, place, column))
    return sorted({*usual_spellings(names).values()})


def read_label_sets(
    table: Table, names: Sequence[str], text_columns: Any, label_column: str | None,
    label_map: Mapping[Any, Any],
) -> LabelSetData:  # fmt: skip
    """Only labels that the data speaks of are judged. A column of lists speaks of them all."""
    if named := columns_for(table, names, label_column, label_map):
        columns, judged = list(named.values()), sorted(named)
        sets = [_from_flags(table, place, named) for place in range(len(table.rows))]
    else:
        columns = [_label_column(table, names, text_columns, label_column)]
        sets = list(_from_names(table, columns[0], names, label_map))
        seen = sorted({index for each in sets for index in each or ()})
        is_whole = holds_lists(table, columns[0]) or any(len(each or ()) > 1 for each in sets)
        is_whole = is_whole or _as_vectors(table, columns[0], len(names)) is not None
        judged = list(range(len(names))) if is_whole or not seen else seen
    shown = [
        "" if each is None else "+".join(names[index] for index in sorted(each)) or NO_LABELS
        for each in sets
    ]
    dataset = build_dataset(table, choose_texts(table, text_columns, columns), columns, shown)
    by_row = {row.number: each or set() for row, each in zip(table.rows, sets, strict=True)}
    return LabelSetData(dataset, judged, by_row)


def _label_column(table: Table, names: Sequence[str], texts: Any, given: str | None) -> int:
    tags = table.first_named((*LABEL_COLUMNS[0], *LABEL_COLUMNS[1], "tags", "categories", "topics"))
    try:
        return (
            choose_label(table, given_texts(table, texts), given) if given or tags is None else tags
        )
    except InputError as error:
        raise InputError(
            f"{error} This multi-label model needs a column that lists each text's labels, or a "
            f"0/1 column for each label: {listing(names)}."
        ) from error


def _from_flags(table: Table, place: int, columns: Mapping[int, int]) -> set[int] | None:
    """A share of annotators counts from a half. -1 marks a row that was not labelled."""
    number, cells = table.rows[place]
    own = {output: cells[column] for output, column in columns.items()}
    # A sheet may mark only what applies, but a column of 0 and 1 has no gaps.
    if not all(own.values()) and any(
        as_flag_value(row.cells[i]) == 0 for row in table.rows[:100] for i in columns.values()
    ):
        return None
    return _flagged(number, {output: cell or "0" for output, cell in own.items()})


def _flagged(row: int, cells: Mapping[int, str]) -> set[int] | None:
    if any(is_missing(cell) or as_flag_value(cell) == -1 for cell in cells.values()):
        return None
    values = {output: as_flag_value(cell) for output, cell in cells.items()}
    for output, value in values.items():
        if value is None or not 0 <= value <= 1:
            raise InputError(f"Row {row} has {quote(cells[output])} where a label needs 0 or 1.")
    return {output for output, value in values.items() if value and value >= 0.5}


def _as_vectors(table: Table, column: int, count: int) -> list[set[int] | None] | None:
    """Each row's labels, if the column has a 0 or a 1 for every label of the model."""
    rows = [
        [part for item in items_in(table, place, column) for part in _PARTS.findall(clean(item))]
        for place in range(len(table.rows))
    ]
    values = [as_flag_value(part) for row in rows for part in row]
    sizes = set(map(len, rows)) - {0}
    if None in values or not sizes or count < 2 or not all(0 <= (x or 0) <= 1 for x in values):
        return None
    if sizes == {count}:
        pairs = zip(table.rows, rows, strict=True)
        return [_flagged(r.number, dict(enumerate(own))) if own else None for r, own in pairs]
    if any(len(set(row)) < len(row) for row in rows):
        raise InputError(f"A row's 0s and 1s must number {count}, one for each label of the model.")
    return None


def _names(table: Table, place: int, column: int) -> list[str]:
    numbered = {str(i): x for i, x in enumerate(table.class_names.get(table.columns[column], ()))}
    items = (spell_label(clean(each)) for each in items_in(table, place, column))
    return [numbered.get(x, x) for x in items if x]


def _from_names(
    table: Table, column: int, names: Sequence[str], label_map: Mapping[Any, Any]
) -> Iterator[set[int] | None]:
    rows = [_names(table, place, column) for place in range(len(table.rows))]
    renamed = {class_key(spell_label(str(key))): value for key, value in label_map.items()}
    if (vectors := _as_vectors(table, column, len(names))) is not None:
        yield from vectors
        return
    distinct = {label for row in rows for label in row}
    if distinct and distinct <= {"0", "1"} and not (renamed or holds_lists(table, column)):
        if len(names) > 1:
            flag = as_flag([("1", names[0]), ("0", "none")])
            raise InputError(
                f"The labels are 0 and 1, and this multi-label model has {len(names)} labels "
                f"({listing(names)}). Say which is meant, as in {flag}"
            )
        renamed = {"0": "none", "1": names[0]}
    outputs = {label: _outputs(renamed.get(class_key(label), label), names) for label in distinct}
    is_listed = holds_lists(table, column)
    for place, row in enumerate(rows):
        found = [outputs[label] for label in row]
        is_skipped = None in found or (is_listed and not is_given(table, place, column))
        yield None if is_skipped else set().union(*filter(None, found))


def _outputs(label: Any, names: Sequence[str]) -> set[int] | None:
    """None for a row that is to be left out."""
    if label is None or label == _SKIP:
        return None
    if (index := find_class(name := str(label).strip(), names)) is not None:
        return {index}
    key, keys = class_key(name), set(map(class_key, names))
    if key in _NONE or (key[:3] in ("not", "non") and key[3:] in keys):
        return set()
    if (index := as_index(name, len(names))) is not None:
        return {index}
    parts = label if isinstance(label, list | tuple) else _SEPARATORS.split(name)
    parts = name.split() if parts == [name] else parts
    if parts != [name]:
        return set().union(*(_outputs(part, names) or () for part in parts if str(part).strip()))
    raise InputError(
        f"The label {quote(name)} is not one of this multi-label model's: {listing(names)}. Give "
        f"{as_flag([(name, 'LABEL')])}, where LABEL is one of those, 'none' or 'skip'."
    )
