"""Random defences draw from a key and their input, so no batch, order or worker changes a draw."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch

Input = TypeVar("Input")
Output = TypeVar("Output")


class Draw(NamedTuple):
    key: str
    fixed: bool = False  # the same for every input, as if the attacker knew the seed

    def generator(self, content: bytes) -> "np.random.Generator":
        digest = hashlib.sha256(self.key.encode() + b"\0" + (b"" if self.fixed else content))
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


@dataclass(frozen=True)
class Drawn(Generic[Input, Output]):
    """A random model, which gives one input one answer."""

    model: Callable[[Input], Output]
    draw: Draw

    def __call__(self, input: Input) -> Output:
        with drawing(self.draw):
            return self.model(input)


def afresh(model: Callable[[Input], Output]) -> Callable[[Input], Output]:
    """A random model with draws that no search has seen. Any other model is itself."""
    if isinstance(model, Drawn):
        return Drawn(model.model, Draw(f"{model.draw.key} afresh"))
    return model
