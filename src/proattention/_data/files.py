"""Read one file, whose content tells its format."""

import gzip
import io
import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from .._support.errors import InputError, import_extra
from .._support.files import DAMAGED_ARCHIVE, MALFORMED
from .conll import read_conll
from .delimited import read_delimited
from .grid import drop_margin, filled_rows, from_grid
from .names import KNOWN_COLUMNS, choose_split, choose_subset, fold, has_splits, refuse_unused
from .table import (
    MAX_BYTES,
    MAX_ROWS,
    Row,
    Table,
    check_bytes,
    check_cells,
    check_shape,
    clean,
    from_records,
)

SUFFIXES = {
    ".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz", ".conll",
}  # fmt: skip
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\]])')
_CODE_FENCE = re.compile(r"\A\s*```\w*(?=\n)(.*\n)```\s*\Z", re.DOTALL)
_THREE_WAY = ("entailment", "neutral", "contradiction")
_GLUE_CLASSES = {
    "sst2": ("negative", "positive"),
    "qqp": ("not_duplicate", "duplicate"),
    "mnli": _THREE_WAY,
    "mnli-mm": _THREE_WAY,
    "qnli": ("entailment", "not_entailment"),
    "rte": ("entailment", "not_entailment"),
}
_PARQUET_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}  # bytes
_LAST_SHEET_ROW = 2**20
_SPACE = re.compile(r"\s*")


def read_file(path: Path, split: str | None, subset: str | None, encoding: str | None) -> Table:
    data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        refuse_unused(split, None)
        return _read_workbook(data, subset)
    if data.startswith(b"PAR1"):
        refuse_unused(split, subset)
        return _read_parquet(data)
    text, warning = decode(data, encoding)
    text = _CODE_FENCE.sub(r"\1", text)
    if _JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-1:])):
        table = read_json(text, split, subset)
    else:
        refuse_unused(split, subset)
        table = read_conll(text) or read_delimited(text)
    table.warnings += [warning] if warning else []
    return table


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file as running text."""
    return decode(read_bytes(path), encoding)[0]


def decode(data: bytes, encoding: str | None = None) -> tuple[str, str | None]:
    """Give the text with plain line ends, and a warning if its letters may be wrong."""
    codec = encoding or ("utf-8" if _is_utf8(data) else _detect(data))
    try:
        text = data.decode(codec, "strict" if encoding else "replace")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"The file cannot be read with --encoding {encoding}: {error}.") from error
    warning = None
    if not encoding and not codec.startswith("utf"):
        warning = f"The file was read as {codec}. If letters look wrong, give --encoding."
    elif codec == "utf-8" and text.count("\ufffd") > data.count("\ufffd".encode()):
        warning = "A few bytes are not valid UTF-8 and were replaced. See also --encoding."
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), warning


def _is_utf8(data: bytes) -> bool:
    """Asked first: detectors take look-alike letters, or one cut character, for a code page."""
    valid = data.decode(errors="ignore")
    size = len(valid.encode())
    is_half_zeros = 4 * data.count(0, 0, 1024) > min(len(data), 1024)  # as UTF-16 is
    return size - len(valid) >= 4 * (len(data) - size) and not is_half_zeros


def _detect(data: bytes) -> str:
    matches = charset_normalizer.from_bytes(data)
    best = matches.best()
    if best is None:
        raise InputError(
            "The file is not text, Parquet or xlsx. Save it as CSV in UTF-8, or name its "
            "encoding with --encoding."
        )
    # A few accents fit many code pages about as well. Western Windows is the likeliest source.
    tied = (match for match in matches if match.chaos <= best.chaos + 0.01)
    western = not best.bom and any("cp1252" in match.could_be_from_charset for match in tied)
    return "cp1252" if western else best.encoding


def read_bytes(path: Path) -> bytes:
    try:
        check_bytes(path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"The file cannot be read: {reason}.") from error
    check_bytes(len(data))
    return data


def _read_parquet(data: bytes) -> Table:
    arrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    try:
        file = parquet.ParquetFile(arrow.BufferReader(data))
        check_shape(file.metadata.num_rows, file.metadata.num_columns)
        groups = range(file.metadata.num_row_groups)
        check_bytes(sum(file.metadata.row_group(index).total_byte_size for index in groups))
        _check_unpacked(parquet, arrow.BufferReader(data), file)
        records = (record for batch in file.iter_batches(4096) for record in batch.to_pylist())
        table = from_records(enumerate(records, 1), "Parquet")
        table.class_names = _class_names(file.schema_arrow.metadata or {})
    except InputError:
        raise
    except (arrow.ArrowException, OSError, *MALFORMED) as error:
        raise InputError(f"The Parquet file is damaged: {error!s:.300}") from error
    return table


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, Sequence[str]]:
    """Files from the Hub carry the names of their classes."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    named = {
        column: each.get("feature", each) if isinstance(each, dict) else each[0]
        for column, each in features.items()
    }
    return {column: list(map(str, x["names"])) for column, x in named.items() if "names" in x}


def _check_unpacked(parquet: Any, source: Any, file: Any) -> None:
    """A repeated value is stored once, so the file's own sizes say little about its rows."""
    groups = [file.metadata.row_group(index) for index in range(file.metadata.num_row_groups)]
    chunks = [(file.schema.column(i), x.column(i)) for x in groups for i in range(x.num_columns)]
    check_bytes(
        sum(
            chunk.num_values * _PARQUET_WIDTHS.get(leaf.physical_type, max(leaf.length, 1))
            for leaf, chunk in chunks
        )
    )
    texts = {leaf.path for leaf, _ in chunks if leaf.physical_type == "BYTE_ARRAY"}
    # Arrow cannot read texts that are stored by their differences as a dictionary.
    deltas = {leaf.path for leaf, chunk in chunks if "DELTA" in str(chunk.encodings)} & texts
    coded, size = parquet.ParquetFile(source, read_dictionary=[*texts - deltas]), 0
    for index in range(len(groups)):
        for batch in coded.iter_batches(64 if deltas else MAX_ROWS, [index]):
            check_bytes(size := size + sum(map(_unpacked, batch.columns)))


def _unpacked(array: Any) -> int:
    pyarrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    compute = import_extra("pyarrow.compute", "parquet", "Reading Parquet")
    if hasattr(array, "dictionary") and not pyarrow.types.is_primitive(array.type.value_type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return lengths.sum().as_py() or 0
    parts = array.flatten() if array.type.num_fields and hasattr(array, "flatten") else None
    if parts is None:
        return array.nbytes
    return sum(map(_unpacked, parts if isinstance(parts, list) else [parts]))


def _read_workbook(data: bytes, subset: str | None) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError("The file is an archive, not xlsx. Unpack it, or save it as CSV.")
            check_bytes(sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not used
            return _read_sheet(data, subset)
    except InputError:
        raise
    except DAMAGED_ARCHIVE as error:
        raise InputError(f"The xlsx file is damaged: {error!s:.300}.") from error


def _read_sheet(data: bytes, subset: str | None) -> Table:
    openpyxl = import_extra("openpyxl", "xlsx", "Reading xlsx")
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    tables = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        top = islice(sheet.values, 100)
        is_table = sum(len(row) - row.count(None) > 1 for row in top) > 1
        if subset is not None or (is_table and sheet.sheet_state == "visible"):
            tables.append(sheet.title)
    name = choose_subset(tables or book.sheetnames[:1], subset, "sheet")
    values = iter(book[name].values)
    rows = filled_rows(Row(n, _filled(x)) for n, x in enumerate(islice(values, _LAST_SHEET_ROW), 1))
    check_shape(_LAST_SHEET_ROW * (next(values, None) is not None))
    return from_grid(rows, f"xlsx, sheet {name!r}", drop_margin)


def _filled(cells: Sequence[Any]) -> list[str]:
    """Formatting in a far column pads a row with thousands of empty cells."""
    places = (place for place, cell in enumerate(cells, 1) if cell is not None)
    end = max(islice(places, len(cells) - cells.count(None)), default=0)
    return list(map(clean, cells[:end]))


def read_json(text: str, split: str | None, subset: str | None) -> Table:
    check_cells(text.count(",") - MAX_ROWS)  # no prose has so many
    values = list(islice(_values(text), MAX_ROWS + 1))
    check_shape(len(values))
    document = values[0][1] if len(values) == 1 else None
    if isinstance(document, dict):
        if _is_split_frame(document):
            names = list(map(str, document["columns"]))
            document = [dict(zip(names, row, strict=False)) for row in document["data"]]
        elif _is_records(document.get("data")) and "paragraphs" in document["data"][0]:
            document = _questions(document["data"])
        elif any(isinstance(document.get(name), str) for name in ("text", "question", "query")):
            document = [document]  # the only line of JSON Lines
        elif _are_columns(document):
            document = _transpose(document)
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


def _is_split_frame(document: dict[str, Any]) -> bool:
    """As pandas writes one with orient="split"."""
    names, rows = document.get("columns"), document.get("data", ())
    return _is_records(rows) and all(isinstance(each, list) for each in (names, *rows))


def _are_columns(document: dict[str, Any]) -> bool:
    """A column whose cells are lists looks like a split of records, but for its name."""
    lengths = {len(part) if isinstance(part, list) else 0 for part in document.values()}
    is_named = not KNOWN_COLUMNS.isdisjoint(map(fold, document))
    return is_named and len(document) > 1 and len(lengths) == 1 and 0 not in lengths


def _questions(articles: list[Any]) -> list[Any]:
    """SQuAD keeps its questions inside paragraphs, and those inside articles."""
    try:
        return [
            {"question": each["question"], "context": paragraph["context"]}
            | {"answers": each["answers"]}
            for article in articles
            for paragraph in article["paragraphs"]
            for each in paragraph["qas"]
        ]
    except (LookupError, TypeError) as error:
        raise InputError(f"The file is laid out like SQuAD, but lacks {error}.") from error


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
