"""What each of the paper's experiments runs, and the figures that the paper gives for it."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from .._support.checks import check_choice
from .._support.downloads import Download, DownloadError
from .._support.errors import InputError, import_extra
from .._support.files import Record


@dataclass(frozen=True)
class PaperTable:
    """`bundled/tables.toml` explains the fields."""

    models: Sequence[str]
    data: str
    attacks: Sequence[str]
    defended: str  # the heading of the defended model's column
    arguments: Record
    reading: Record = field(default_factory=dict)
    published: Mapping[str, Record] = field(default_factory=dict)
    digest: str | None = None  # if the data is a file to download
    holds_images: bool = False

    def own_data(self) -> Record:
        """The arguments of `evaluate` that give it the table's public data."""
        if self.digest:
            return {"data": _downloaded(Download(self.data, self.digest))}
        if self.holds_images:  # `evaluate` reads only tables from the Hub
            return {"data": _images(self.data, **self.reading)}
        return {"data": self.data, **self.reading}


@cache
def tables() -> dict[str, PaperTable]:
    listed = tomllib.loads((files(__package__) / "bundled" / "tables.toml").read_text("utf-8"))
    return {name: PaperTable(**entries) for name, entries in listed.items()}


def table_named(name: str) -> PaperTable:
    check_choice("TABLE", name, tuple(tables()))
    return tables()[name]


def _downloaded(download: Download) -> Any:
    try:
        return download.fetch()
    except DownloadError as error:
        raise InputError(f"Could not fetch the data ({error}).") from error


def _images(name: str, split: str) -> Any:
    datasets = import_extra("datasets", "hub", f"Reading {name}")
    try:
        return datasets.load_dataset(name, split=split)
    except Exception as error:  # `datasets` and its HTTP client share no base class of errors
        raise InputError(f"{name} did not load from the Hub: {error!s:.400}") from error
