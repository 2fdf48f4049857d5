"""A run's folder, which the same settings resume: appended records, or one whole checkpoint."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import torch
from torch import Tensor

from .._reports.records import FORMAT, PAGE, RECORDS, REPORT, RUN, SPREADSHEET, UNITS, ExampleRecord
from .._support.errors import InputError
from .._support.files import MALFORMED, Record, write_json, write_whole
from ..defences._protocol import Defence
from ..defences._registry import stack_from_json

MISSING = -1
MODELS = "models.json"
POSITION = "position"  # JSON, kept as a tensor of bytes because the header's size is limited


def write_records(folder: Path, records: Iterable[ExampleRecord]) -> None:
    def write(partial: Path) -> None:
        with partial.open("wb") as file:
            file.writelines(json.dumps(record).encode() + b"\n" for record in records)

    write_whole(folder / RECORDS, write)


class Store:
    """The records of one run. Holds only their places in the file."""

    def __init__(self, folder: Path, count: int, name: str) -> None:
        self.path = folder / name
        self._offsets = np.full(count, MISSING, dtype=np.int64)
        with self.path.open("a+b") as file:
            file.seek(0)
            end = 0
            for line in file:
                if line.endswith(b"\n"):
                    self._note(line, end)
                    end += len(line)
            file.truncate(end)  # a line cut short by a kill or a full disk

    def _note(self, line: bytes, offset: int) -> None:
        try:
            if type(index := json.loads(line)["index"]) is int and index >= 0:
                self._offsets[index] = offset
        except MALFORMED:
            return  # a damaged line: its example is simply run again

    def missing(self) -> np.ndarray:
        return np.flatnonzero(self._offsets == MISSING)

    def add(self, record: Record) -> None:
        with self.path.open("ab") as file:
            offset = file.tell()
            file.write(json.dumps(record).encode() + b"\n")
        self._offsets[record["index"]] = offset

    def put_in_order(self) -> None:
        """Rewrite the finished file in row order, the same however the run went."""

        def copy(partial: Path) -> None:
            with self.path.open("rb") as old, partial.open("wb") as new:
                for offset in self._offsets:
                    old.seek(int(offset))
                    new.write(old.readline())

        write_whole(self.path, copy)


@contextmanager
def claimed(folder: Path, identity: Record, models: Mapping[str, Record] = {}) -> Iterator[None]:
    """Inside, this run alone writes to the folder, which is new or holds the same run.

    `models` has the `contents_of` each model.
    """
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"another run is writing to {folder}") from error
    except OSError as error:
        raise InputError(f"cannot use {folder} as the output folder: {error.strerror}") from error
    try:
        _claim(folder, json.loads(json.dumps(identity)))
        _check_models(folder, models)
        for leftover in folder.glob(".*.*.partial"):  # of a run that was killed
            leftover.unlink()
        yield
    finally:
        lock.release()


def stored_stack(folder: Path | None) -> list[Defence] | None:
    """The defences of the run in a folder. `claimed` complains of one that cannot be read."""
    try:
        stored = json.loads((folder / RUN).read_bytes()) if folder else {}
        settings = dict(stored["settings"]) if stored["format"] == FORMAT else {}
    except (OSError, *MALFORMED):
        return None
    if "stack" in settings:
        return stack_from_json(settings["stack"])
    config = settings.get("defence")
    return stack_from_json([{"name": "attention", "config": config}]) if config else None


def _claim(folder: Path, identity: Record) -> None:
    if not (folder / RUN).exists():
        for name in (RECORDS, UNITS, REPORT, PAGE, SPREADSHEET):
            if (folder / name).exists():
                raise InputError(f"{folder} already holds a {name}; choose another output folder")
        write_json(folder / RUN, {"format": FORMAT, "settings": identity})
        return
    try:
        stored = json.loads((folder / RUN).read_bytes())
        version, before = stored["format"], dict(stored["settings"])
    except MALFORMED as error:
        raise InputError(f"{folder / RUN} is not from a run; choose another folder") from error
    if version != FORMAT:
        raise InputError(f"{folder} is in format {version}; this release resumes format {FORMAT}")
    if changed := [key for key in before | identity if before.get(key) != identity.get(key)]:
        raise InputError(
            f"{folder} holds a run with other settings ({', '.join(changed)}; see its {RUN}). "
            "Repeat that command to resume it, or choose another output folder."
        )


def _check_models(folder: Path, models: Mapping[str, Record]) -> None:
    """A folder from before this file was written takes the models that first resume it."""
    if not (path := folder / MODELS).exists():
        if models:
            write_json(path, {"format": FORMAT, "models": models})
        return
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(f"{path} is in format {stored['format']}; this release reads {FORMAT}")
        before = {name: dict(stored["models"][name]) for name in models}
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(f"{path} is damaged; choose another output folder") from error
    for name, now in models.items():
        if changed := [key for key in now if before[name].get(key, now[key]) != now[key]]:
            raise InputError(
                f"{folder} holds a run with other settings: the model differs in its "
                f"{', '.join(changed[:5])}. Choose another output folder."
            )


class Checkpoint(NamedTuple):
    position: Record
    tensors: dict[str, Tensor]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    from safetensors.torch import save_file

    # Copies, as safetensors refuses tied weights.
    tensors = {
        name: tensor.detach().to("cpu", copy=True).contiguous()
        for name, tensor in checkpoint.tensors.items()
    }
    position = bytearray(json.dumps(checkpoint.position).encode())
    tensors[POSITION] = torch.frombuffer(position, dtype=torch.uint8)
    with system_errors():
        write_whole(path, lambda partial: save_file(tensors, partial, _checksum(tensors)))


def _checksum(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """safetensors notices a file that is cut short, but not one whose numbers changed."""
    value = 0
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {list(tensor.shape)} {tensor.dtype}".encode(), value)
        flat = tensor.as_strided([tensor.numel()], [1])  # flatten keeps a lone element's stride
        value = zlib.crc32(flat.view(torch.uint8).numpy().data, value)
    return {"crc32": str(value)}


@contextmanager
def system_errors() -> Iterator[None]:
    """safetensors reports a full disk as an error of its own."""
    from safetensors import SafetensorError

    try:
        yield
    except SafetensorError as error:
        if found := re.search(r"os error ([0-9]+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def read_checkpoint(path: Path) -> Checkpoint | None:
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load_file

    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            tensors, recorded = load_file(path), file.metadata()  # release 0.1.0 recorded none
        if recorded and recorded != _checksum(tensors):
            raise damaged(path)
        return Checkpoint(dict(json.loads(tensors.pop(POSITION).numpy().tobytes())), tensors)
    except (SafetensorError, OSError, *MALFORMED) as error:
        raise damaged(path) from error


def adam_state(stored: Mapping[str, Tensor], weight: Tensor) -> dict[str, Tensor]:
    """Copies, off the mapped file. The fused optimiser would write past a moment too small."""
    moments = {name: stored[name].view_as(weight).clone() for name in ("exp_avg", "exp_avg_sq")}
    if any(each.dtype != weight.dtype for each in moments.values()):
        raise TypeError("a moment has another type than its weight")
    return moments | {"step": stored["step"].view(()).float().clone()}


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged; remove it to start that part again")


@contextmanager
def blaming(path: Path, is_resumed: bool = True) -> Iterator[None]:
    """Around the use of what an earlier call stored. It may parse, and yet not be as written."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        ran_out = StopIteration in (type(error), type(error.__cause__))  # a part is missing
        if not (is_resumed and (ran_out or isinstance(error, MALFORMED))):
            raise
        raise damaged(path) from error
