"""The output folder. Its `tuning` part holds what a run needs to resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._config import FILE_NAME
from .._reports.records import PAGE, RECORDS, REPORT, RUN, SPREADSHEET, UNITS
from .._runs.checkpoints import Checkpoint, damaged, read_checkpoint, write_checkpoint
from .._runs.folder import claimed
from .._support.errors import InputError
from .._support.files import Record, write_json

FORMAT = 1
WORK, STATE, CHOICE = "tuning", "state.safetensors", "choice.json"


@dataclass(frozen=True)
class Folder:
    work: Path

    def keep(self, state: Checkpoint) -> None:
        position = {"format": FORMAT} | state.position
        write_checkpoint(self.work / STATE, Checkpoint(position, state.tensors))

    def state(self) -> Checkpoint | None:
        if (state := read_checkpoint(self.work / STATE)) is not None:
            _check_format(self.work / STATE, state.position)
        return state

    def keep_choice(self, choice: Record) -> None:
        write_json(self.work / CHOICE, {"format": FORMAT} | choice)

    def choice(self) -> Record | None:
        if not (path := self.work / CHOICE).exists():
            return None
        try:
            choice = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise damaged(path) from error
        _check_format(path, choice)
        return choice


@contextmanager
def open_folder(out: Path, identity: Record) -> Iterator[Folder]:
    """Whatever would stop the run at its end is refused now."""
    if not (out / WORK / CHOICE).exists():
        for name in (FILE_NAME, RUN, RECORDS, UNITS, REPORT, PAGE, SPREADSHEET):
            if (out / name).exists():
                raise InputError(f"{out} already holds a {name}; choose another output folder")
    with claimed(out / WORK, identity):
        yield Folder(out / WORK)


def _check_format(path: Path, record: Record) -> None:
    if (version := record.get("format")) != FORMAT:
        raise InputError(f"{path} is in format {version}; this release resumes format {FORMAT}")
