"""Random defences draw from a key and their input, so no batch, order or worker changes a draw."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import torch


class Draw(NamedTuple):
    key: str | int
    fixed: bool = False  # the same for every input, as if the attacker knew the seed

    def generator(self, content: bytes) -> "np.random.Generator":
        digest = hashlib.sha256(str(self.key).encode() + b"\0" + (b"" if self.fixed else content))
        return np.random.default_rng(int.from_bytes(digest.digest()))


_draw: ContextVar[Draw | None] = ContextVar("draw", default=None)


@contextmanager
def drawing(draw: Draw) -> Iterator[None]:
    token = _draw.set(draw)
    try:
        yield
    finally:
        _draw.reset(token)


def current_draw() -> Draw:
    """Outside `drawing`, a new one each time, from torch's global generator."""
    return _draw.get() or Draw(str(int(torch.randint(2**62, ()))))
