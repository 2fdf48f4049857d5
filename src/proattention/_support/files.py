"""Files that are written whole or not at all."""

import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

from .errors import InputError

Record = dict[str, Any]  # JSON data
MAX_FILE_BYTES = 16 * 2**20  # of a config
# What Python raises when stored data has another shape than the code that reads it expects.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
# What zipfile raises, and the parsers of the XML or the NumPy headers in an archive.
DAMAGED_ARCHIVE = (
    BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError, *MALFORMED,
)  # fmt: skip


def read_json(source: Path) -> Any:
    try:
        with source.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:  # the second is for a name that no file can have
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read the config {source}: {reason}") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{source} is not a config: it is over {MAX_FILE_BYTES >> 20} MiB")
    try:
        return json.loads(content)  # from bytes, json detects UTF-16 and a byte order mark
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file so that it is never seen half-written."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        write(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_text(path: Path, text: str, what: str) -> None:
    """Write to a place that the user chose, whose folder may be missing or read-only."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, lambda partial: partial.write_text(text, encoding="utf-8"))
    except OSError as error:
        raise InputError(f"cannot write {what} {path}: {error.strerror}") from error


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, indent=1, allow_nan=False) + "\n"
    write_whole(path, lambda partial: partial.write_text(text, encoding="utf-8"))


def expanded(name: str | os.PathLike[str]) -> str:
    """With "~" filled in. Path's own method raises for an unknown user."""
    return os.path.expanduser(name)  # noqa: PTH111
