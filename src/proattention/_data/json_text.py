"""JSON and JSON Lines, including AdvGLUE's file of several tasks."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .._support.errors import InputError
from .parts import choose_split, choose_subset, has_splits, refuse_unused
from .table import MAX_ROWS, Table, check_shape, from_records

_THREE_WAY = ("entailment", "neutral", "contradiction")
_GLUE_CLASSES = {
    "sst2": ("negative", "positive"),
    "qqp": ("not_duplicate", "duplicate"),
    "mnli": _THREE_WAY,
    "mnli-mm": _THREE_WAY,
    "qnli": ("entailment", "not_entailment"),
    "rte": ("entailment", "not_entailment"),
}
_SPACE = re.compile(r"\s*")


def read_json(text: str, split: str | None, subset: str | None) -> Table:
    values = list(islice(_values(text), MAX_ROWS + 1))
    check_shape(len(values))
    document = values[0][1] if len(values) == 1 else None
    if isinstance(document, dict):
        if "columns" in document and _is_records(document.get("data")):  # pandas, orient="split"
            document = [
                dict(zip(document["columns"], row, strict=False)) for row in document["data"]
            ]
        elif parts := {name: part for name, part in document.items() if _is_records(part)}:
            return _read_part(parts, split, subset)
        elif document and all(isinstance(part, list | dict) for part in document.values()):
            document = _transpose(document)
    refuse_unused(split, subset)
    if isinstance(document, list) and not (document and isinstance(document[0], str)):
        check_shape(len(document))
        return from_records(enumerate(document, 1), "JSON")
    return from_records(values, "JSON Lines")


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line where it starts."""
    decoder = json.JSONDecoder(strict=False)
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {error.lineno} is not valid JSON at column {error.colno}: {error.msg}."
            ) from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"The JSON from line {line} cannot be read: {error}.") from error
        yield line, value


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _read_part(parts: dict[str, Any], split: str | None, subset: str | None) -> Table:
    if subset is None and has_splits(parts):
        name = choose_split(parts, split)
    else:
        refuse_unused(split, None)
        name = choose_subset(parts, subset, "task")
    table = from_records(enumerate(parts[name], 1), f"JSON, part {name!r}")
    if parts.keys() <= _GLUE_CLASSES.keys():
        table.class_names["label"] = _GLUE_CLASSES[name]
    return table


def _transpose(document: dict[str, Any]) -> list[Any]:
    """Read an object of columns, as pandas writes by default, or of records under their ids."""
    columns = {
        name: dict(enumerate(part)) if isinstance(part, list) else part
        for name, part in document.items()
    }
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    if not all(str(key).isdecimal() for key in keys):
        return list(document.values())
    if any(len(column) != len(keys) for column in columns.values()):
        raise InputError("The JSON object's columns differ in length.")
    return [{name: column[key] for name, column in columns.items()} for key in keys]
