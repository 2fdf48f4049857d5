"""What `evaluate` was asked for, as it is handed to a domain."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._config import Config
from .._devices import choose_device
from .._settings import PenaltyLike


@dataclass(frozen=True)
class Request:
    model: Any
    data: Any
    attacks: Any  # None is the domain's default
    baselines: Any
    penalty: PenaltyLike | Config | None
    defence: Mapping[str, Any]  # the other arguments for `robustify`
    limit: int | None
    seed: int
    batch_size: int | None
    device: str | torch.device | None
    options: Mapping[str, Any]  # those of the domain's own arguments that were given
    out: Path | None = None  # only work may write there: the runner first checks the folder

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    def place(self) -> torch.device | None:
        """Where to run. None leaves a model object where it is."""
        named = isinstance(self.model, (str, os.PathLike))
        return choose_device(self.device) if named or self.device is not None else None


def sample(rows: int, limit: int | None, seed: int) -> np.ndarray:
    """A random sample, because files are often sorted by label. A larger limit only adds rows."""
    if limit is None or limit >= rows:
        return np.arange(rows)
    return np.sort(shuffled(rows, seed)[:limit])


def shuffled(rows: int, seed: int) -> np.ndarray:
    # NumPy promises that this generator's stream will never change.
    return np.argsort(np.random.RandomState(seed % 2**32).random_sample(rows))
