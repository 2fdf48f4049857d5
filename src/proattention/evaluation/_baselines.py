"""Other defences to measure beside ours: each is a function of the inputs and the plain model."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._config import Config
from .._errors import InputError
from ._borrow import Undefended
from ._task import PLAIN, ROBUST, Scorer

Defence = Callable[[Sequence[Any], Scorer], Any]
Baselines = str | Iterable[str] | Mapping[str, Any]


def scrambled(inputs: Sequence[Any], plain: Scorer) -> np.ndarray:
    """A control with no robustness at all: the plain decisions, with meaningless confidences."""
    logits = plain(inputs)
    digests = (hashlib.sha256(ascii(input).encode()).digest() for input in inputs)
    margins = np.array([1 + 8 * int.from_bytes(digest[:4]) / 2**32 for digest in digests])
    return np.eye(logits.shape[1])[logits.argmax(axis=1)] * margins[:, None] + 0 * logits


BASELINES: dict[str, Defence] = {"scrambled": scrambled}


def check_baselines(given: Baselines, known: Mapping[str, Any] = BASELINES) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        given = {name: name for name in ([given] if isinstance(given, str) else given)}
    chosen = {}
    for name, defence in given.items():
        if not isinstance(name, str) or name in ("", PLAIN, ROBUST):
            raise InputError(f"a baseline cannot be named {name!r}; give {{name: function}}")
        if isinstance(defence, str) and defence in known:
            chosen[name] = known[defence]
        elif isinstance(defence, (str, os.PathLike)) and os.path.isfile(defence):  # noqa: PTH113
            chosen[name] = Config.load(defence)
        elif callable(defence) or isinstance(defence, Config):
            chosen[name] = defence
        else:
            raise InputError(f"unknown baseline {defence!r}; choose from {', '.join(known)}")
    return chosen


@dataclass(frozen=True)
class Baseline:
    """A defence as a scorer, with its output checked."""

    name: str
    defence: Defence
    plain: Scorer
    classes: int

    def __call__(self, inputs: Sequence[Any]) -> np.ndarray:
        output = self.defence(inputs, self.plain)
        logits = np.asarray(output.detach().float().cpu() if torch.is_tensor(output) else output)
        if logits.shape != (len(inputs), self.classes):
            raise InputError(
                f"the {self.name} baseline must return logits of shape "
                f"{(len(inputs), self.classes)}; got {logits.shape}"
            )
        return logits.astype(np.float64)


def scorers(
    model: torch.nn.Module, robust: Scorer, rivals: Mapping[str, Defence], classes: int
) -> dict[str, Scorer]:
    """Every model in a run, given a defended one and its scorer."""
    plain = Undefended(model, robust)
    others = {name: Baseline(name, defence, plain, classes) for name, defence in rivals.items()}
    return {PLAIN: plain, ROBUST: robust, **others}
