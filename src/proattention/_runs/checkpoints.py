"""A long run's state in one safetensors file, so that it is written whole or not at all."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._support.errors import InputError
from .._support.files import Record, write_whole

POSITION = "position"  # JSON, kept as a tensor of bytes because the header's size is limited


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
        write_whole(path, lambda partial: save_file(tensors, partial))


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
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if not path.exists():
        return None
    try:
        tensors = load_file(path)
        return Checkpoint(dict(json.loads(tensors.pop(POSITION).numpy().tobytes())), tensors)
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise damaged(path) from error


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged; remove it to start that part again")
