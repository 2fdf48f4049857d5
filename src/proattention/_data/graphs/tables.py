"""A graph held in tables: its edges, its nodes with their features, and maybe their labels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._support.errors import InputError
from ..examples import spell_label
from ..files import SUFFIXES
from ..label_map import usual_spellings
from ..names import LABEL_COLUMNS, fold, listing, quote
from ..sources import read_table
from ..table import Row, Table, as_number
from .graph import MAX_CLASSES, UNLABELLED, Parts

_FILES = {"edges": ("edge",), "nodes": ("node", "feature"), "labels": ("label",)}
_IDS = ("id", "node", "nodeid", "name")
_ENDS = (
    ("source", "target"), ("src", "dst"), ("from", "to"), ("node1", "node2"), ("id1", "id2"),
    ("u", "v"), ("citing", "cited"),
)  # fmt: skip
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "validation")
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_COMMENT = re.compile(r"#+(\s|$)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# For each separator of thousands, a number that has it, and maybe decimals.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+([{other}]\d+)?")
    for mark, other in (",.", ".,")
}
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")


def find_tables(path: Path) -> dict[str, Path]:
    """The tables in a folder, or beside the one that is named."""
    folder = path if path.is_dir() else path.parent
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in SUFFIXES and not file.name.startswith((".", "~$"))
    ]
    found = {}
    for kind, words in _FILES.items():
        fitting = [file for file in files if _kind_of(file) == kind]
        fitting = [path] if path in fitting else fitting
        # A graph without features needs no table of nodes beside that of their labels.
        optional = kind == "labels" or (kind == "nodes" and "labels" in map(_kind_of, files))
        if len(fitting) > 1 or not (fitting or optional):
            raise InputError(
                f"A graph's folder must hold one table with {' or '.join(map(quote, words))} in "
                f"its name, such as {kind}.csv; it has "
                f"{listing(file.name for file in fitting) or 'none'}."
            )
        if fitting:
            found[kind] = fitting[0]
    if path != folder and path not in found.values():
        raise InputError(f"{quote(path.name)} is not an npz file, nor named for edges or nodes.")
    return found


def _kind_of(file: Path) -> str | None:
    """The last telling word decides: `node_labels.csv` holds labels."""
    name = file.name.lower()
    at, kind = max((name.rfind(word), kind) for kind, words in _FILES.items() for word in words)
    return kind if at >= 0 else None


def read_tables(
    sources: Mapping[str, Any], label_column: str | None, encoding: str | None
) -> Parts:
    if not {"edges"} < sources.keys() <= _FILES.keys():
        raise InputError("A dict must hold the table 'edges', and 'nodes', 'labels' or both.")
    tables = {kind: _read(kind, source, encoding) for kind, source in sources.items()}
    nodes = tables["nodes" if "nodes" in tables else "labels"]
    labelled = tables.get("labels", nodes)
    label = _label_column(labelled, label_column)
    split, own_split = (table.first_named(("split",)) for table in (labelled, nodes))
    others = {own_split, label if labelled is nodes else _repeat_of(labelled.columns[label], nodes)}
    identifier = _id_column(nodes, others)
    places = _places(nodes, identifier)
    rows = nodes.rows if labelled is nodes else _in_order(labelled, {label, split}, places)
    columns = [i for i in range(len(nodes.columns)) if i not in {identifier, *others}]
    if nodes.columns[0] == "1" and 0 in columns and _counts_rows(nodes):
        columns.remove(0)  # a data frame's index
    columns = _with_numbers(nodes, columns if "nodes" in tables else [])
    features = _features(nodes, columns)
    edges = _edges(
        tables["edges"], places, may_add="nodes" not in tables and identifier is not None
    )
    if added := len(places) - len(rows):
        rows = [*rows, *[Row(0, [""] * len(nodes.columns))] * added]
        nodes.warnings.append(f"{added:,} nodes of the edges are not listed, so have no label.")
    naming = "row order, from 0" if identifier is None else quote(nodes.columns[identifier])
    labels = _labels([row.cells[label] for row in rows])
    if copies := [nodes.columns[columns[at]] for at in _copies_of(labels, features)]:
        nodes.warnings.append(
            f"The labels can be read off the feature {listing(copies)}, so any model may look "
            "immune to changes of the edges. Remove the column if it only repeats them."
        )
    return Parts(
        features=features,
        edges=edges,
        labels=labels,
        note=f"tables; nodes named by {naming}; labels in {quote(labelled.columns[label])}",
        ids=None if identifier is None else list(places),
        masks=_masks(rows, split) or _masks(nodes.rows, own_split),
        warnings=[f"{kind}: {text}" for kind, table in tables.items() for text in table.warnings],
    )


def _read(kind: str, source: Any, encoding: str | None) -> Table:
    if isinstance(source, str):
        source = Path(source)  # never the name of a Hub data set
    elif isinstance(source, list):  # pairs of nodes, which would be taken for text and label
        source = [
            dict(enumerate(row, 1)) if isinstance(row, tuple | list) else row for row in source
        ]
    try:
        table = read_table(source, encoding=encoding)
    except InputError as error:
        raise InputError(f"{kind}: {error}") from error
    table.rows = [row for row in table.rows if not _COMMENT.match("".join(row.cells[:2]))]
    if not table.rows:
        raise InputError(f"The table of {kind} has no rows.")
    for number, reason in table.skipped:
        if reason.startswith("more than"):
            raise InputError(f"Row {number} of the {kind} has {reason}.")
    if table.skipped:
        table.warnings.append(f"Rows around the table were left out: {len(table.skipped)}.")
    return table


def _plain(cell: str) -> str:
    """Spreadsheets and data frames may turn 7 into 7.0."""
    return match[1] if (match := _WHOLE.fullmatch(cell)) else cell


def _label_column(table: Table, wanted: str | None) -> int:
    if wanted is not None:
        return table.find(wanted)
    found = table.first_named([name for group in LABEL_COLUMNS for name in group])
    if found is None:
        raise InputError(
            f"It is unclear which column holds the labels: {listing(table.columns)}. Choose one "
            "with --label-column."
        )
    return found


def _repeat_of(label: str, nodes: Table) -> int | None:
    """Labels among the features would make a model look immune to any change of the edges."""
    found = None if label.isdecimal() else nodes.first_named((fold(label), "label"))
    if found is not None:
        nodes.warnings.append(f"The column {quote(nodes.columns[found])} is not used as a feature.")
    return found


def _copies_of(labels: np.ndarray, features: np.ndarray) -> list[int]:
    """The features that are the labels under another name: one value for each class."""
    known = np.flatnonzero(labels != ("" if labels.dtype.kind == "U" else UNLABELLED))
    _, firsts, classes = np.unique(labels[known], return_index=True, return_inverse=True)
    if not 1 < len(firsts) < len(known):
        return []
    values = features[known[firsts]]
    distinct = np.flatnonzero(np.diff(np.sort(values, axis=0), axis=0).all(axis=0)).tolist()
    return [at for at in distinct if (features[known, at] == values[classes, at]).all()]


def _id_column(table: Table, taken: set[int | None]) -> int | None:
    """A column of a known name, or else the first if it is all different names or whole numbers."""
    if (named := table.first_named(_IDS)) is not None:
        return named
    first = {_plain(row.cells[0]) for row in table.rows}
    fractions = any((as_number(cell) or 0) % 1 for cell in first)
    return 0 if 0 not in taken and len(first) == len(table.rows) and not fractions else None


def _counts_rows(table: Table) -> bool:
    return all(row.cells[0] == str(index) for index, row in enumerate(table.rows))


def _places(table: Table, identifier: int | None) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, row in enumerate(table.rows):
        name = str(place) if identifier is None else _plain(row.cells[identifier])
        if not name or places.setdefault(name, place) != place:
            raise InputError(f"Row {row.number} has a repeated or empty node name: {quote(name)}.")
    return places


def _in_order(labelled: Table, taken: set[int | None], places: Mapping[str, int]) -> list[Row]:
    """The row of labels for each node. A node that has none gets an empty one."""
    identifier = _id_column(labelled, taken)
    if identifier is None:
        if len(labelled.rows) != len(places):
            raise InputError(f"There are {len(labelled.rows):,} labels for {len(places):,} nodes.")
        return labelled.rows
    rows = [Row(0, [""] * len(labelled.columns))] * len(places)
    for name, at in _places(labelled, identifier).items():
        rows[_place(name, places, labelled.rows[at], "labels")] = labelled.rows[at]
    return rows


def _place(name: str, places: Mapping[str, int], row: Row, kind: str) -> int:
    if (place := places.get(_plain(name))) is None:
        raise InputError(
            f"Row {row.number} of the {kind} names the node {quote(name)}, but the nodes are "
            f"{listing(places, 3)}."
        )
    return place


def _edges(table: Table, places: dict[str, int], may_add: bool) -> np.ndarray:
    if len(table.columns) == 1 or "label-first text" in table.notes:
        table = _split_at_spaces(table)
    rows = table.rows
    if "no header" in table.notes:
        if not any(_plain(cell) in places or cell.isdecimal() for cell in rows[0].cells):
            table.columns, rows = rows[0].cells, rows[1:]
    elif all(name in places for name in table.columns[:2]) and "header" in " ".join(table.notes):
        rows = [Row(1, table.columns), *rows]
        table.warnings.append(f"The top row, {listing(table.columns)}, was read as an edge.")
    ends = _end_columns(table)
    if len(table.columns) > 2:
        table.warnings.append(f"Only the columns {listing(table.columns[i] for i in ends)} count.")
    for name in (_plain(row.cells[end]) for row in rows for end in ends) if may_add else ():
        if name:
            places.setdefault(name, len(places))
    found = [[_place(row.cells[end], places, row, "edges") for row in rows] for end in ends]
    return np.array(found, dtype=np.int64)


def _split_at_spaces(table: Table) -> Table:
    """Lists of edges often have only spaces between their columns."""
    headed = any(note.startswith("header") for note in table.notes)
    lines = [Row(1, table.columns)] * headed + table.rows
    rows = [Row(number, " ".join(cells).split()) for number, cells in lines]
    width = max(len(row.cells) for row in rows)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    return Table([str(i + 1) for i in range(width)], rows, ["no header"], table.warnings)


def _end_columns(table: Table) -> list[int]:
    folded = list(map(fold, table.columns))
    for names in _ENDS:
        if set(names) <= set(folded):
            return [folded.index(name) for name in names]
    if len(folded) != 2:
        raise InputError(
            f"The edges have the columns {listing(table.columns)}. Name two of them 'source' and "
            "'target' in a header."
        )
    return [0, 1]


def _number(cell: str) -> float | None:
    return _TRUTH.get(cell.lower(), as_number(cell))


def _with_numbers(table: Table, columns: Sequence[int]) -> list[int]:
    """Titles and remarks are no features. A column with some numbers must have only numbers."""

    def is_number(cell: str) -> bool:
        return _number(cell) is not None or any(x.fullmatch(cell) for x in _GROUPED.values())

    kept = [i for i in columns if any(is_number(row.cells[i]) for row in table.rows)]
    if others := [table.columns[i] for i in sorted({*columns} - {*kept})]:
        table.warnings.append(
            f"Columns without numbers are not used as features: {listing(others)}."
        )
    return kept


def _features(table: Table, columns: Sequence[int]) -> np.ndarray:
    if not columns:
        return np.zeros((len(table.rows), 0))
    cells = dict.fromkeys(row.cells[i] for row in table.rows for i in columns)
    numbers = {cell: _number(cell) for cell in cells}
    for mark, pattern in _GROUPED.items():  # one number such as 1,234.5 settles it for all
        grouped = [match for cell in cells if (match := pattern.fullmatch(cell))]
        if any(match[1] for match in grouped):
            numbers |= {match[0]: as_number(match[0].replace(mark, "")) for match in grouped}
            break
    else:
        _check_separators([cell for cell, number in numbers.items() if number is not None])
    features = np.array([[numbers[row.cells[i]] for i in columns] for row in table.rows], float)
    for place, column in np.argwhere(np.isnan(features))[:1]:
        row, column = table.rows[place], columns[column]
        raise InputError(
            f"Row {row.number} of the nodes has {quote(row.cells[column])} in the column "
            f"{quote(table.columns[column])}, where a feature must be a number. Correct it, or "
            "remove the column."
        )
    return features


def _check_separators(cells: Sequence[str]) -> None:
    commas = [cell for cell in cells if "," in cell]
    if commas and (all(map(_THOUSANDS.fullmatch, commas)) or any("." in cell for cell in cells)):
        raise InputError(
            f"It is unclear whether the comma in the feature {quote(commas[0])} marks decimals or "
            "thousands. Save the nodes with decimal points and no separator of thousands."
        )


def _labels(cells: Sequence[str]) -> np.ndarray:
    """Numbers that count from 0 are a model's outputs. Any others are just names."""
    spelt = {x: "" if x.lower() == "na" else spell_label(x) for x in {*cells}}
    names = ["" if spelt[cell] == "-1" else spelt[cell] for cell in cells]
    usual, known = usual_spellings(names), set(filter(None, names))
    if "0" in known and known <= set(map(str, range(MAX_CLASSES))):
        return np.array([int(name or -1) for name in names])
    return np.array([usual[name] for name in names])


def _masks(rows: Sequence[Row], column: int | None) -> dict[str, np.ndarray]:
    if column is None:
        return {}
    for row in rows:
        if row.cells[column] and fold(row.cells[column]) not in _SPLITS:
            raise InputError(
                f"Row {row.number} has the split {quote(row.cells[column])}. A split is train, "
                "val, test or empty."
            )
    parts = np.array([_SPLITS.get(fold(row.cells[column]), "") for row in rows])
    return {part: parts == part for part in set(_SPLITS.values())}
