"""A run's folder: its settings, one checkpoint while it lasts, and then the model. No pickles."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._loading.saved import TRAINING_FILE
from .._reports.records import RUN
from .._runs.folder import Checkpoint, claimed, read_checkpoint, system_errors
from .._support.errors import InputError
from .._support.files import MALFORMED, Record, write_json
from .._support.pretrained import quietly
from ._result import Result

CHECKPOINT = "checkpoint.safetensors"


def check_free(folder: Path) -> None:
    """A model is saved under many names, so a new run takes only an empty folder."""
    if os.path.isdir(folder) and not (folder / RUN).exists():  # noqa: PTH112 (Path's may raise)
        for entry in sorted(folder.iterdir()):
            if not entry.name.startswith("."):
                raise InputError(f"{folder} already holds {entry.name}; choose an empty folder")


@contextmanager
def open_folder(folder: Path, identity: Record, origin: Record) -> Iterator[None]:
    check_free(folder)
    with claimed(folder, identity, {"origin": origin}):
        yield


def read_state(folder: Path) -> Result | Checkpoint | None:
    """How far the run in this folder has come."""
    if (folder / TRAINING_FILE).exists():
        _check_saved(folder)
        return Result.load(folder)
    checkpoint = read_checkpoint(folder / CHECKPOINT)
    if checkpoint is None and (folder / "config.json").exists():
        raise InputError(f"{folder} already holds a model; choose an empty folder")
    return checkpoint


def _check_saved(folder: Path) -> None:
    """Opening a file of weights reads only its header, and compares the file's size with that."""
    from safetensors import SafetensorError, safe_open

    path = index = folder / "model.safetensors.index.json"
    try:
        shards = json.loads(index.read_bytes())["weight_map"] if index.exists() else {}
        for name in sorted({*shards.values()} or {"model.safetensors"}):
            with safe_open(path := folder / name, "pt"):
                pass
        json.loads((path := folder / "config.json").read_bytes())
    except (SafetensorError, OSError, *MALFORMED) as error:
        raise InputError(
            f"this run finished, but its {path.name} is now missing or damaged. Remove {folder}, "
            "or choose another output folder, to train again."
        ) from error


def write_result(folder: Path, model: Any, preprocessor: Any, summary: Record) -> Result:
    """The summary comes last and marks the run as finished. Until then the checkpoint stays."""
    with system_errors(), quietly():
        preprocessor.save_pretrained(folder)
        model.save_pretrained(folder)
    write_json(folder / TRAINING_FILE, summary)
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return Result.load(folder)
