"""What `train` was asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .._data.parts import TRAINING
from ..defences._registry import DefenceChoice
from ._plan import Schedule


@dataclass(frozen=True)
class TrainingRequest:
    model: Any
    data: Any
    out: Path
    method: str
    schedule: Schedule
    options: Mapping[str, Any]  # those of the methods' and the readers' that were given
    defence: DefenceChoice
    attention: str | None
    new_head: bool
    limit: int | None
    # These may change when a run resumes.
    accumulate: int
    precision: str | None
    device: str | torch.device | None
    checkpoint_minutes: float
    progress: bool

    @property
    def defends(self) -> bool:
        return self.defence != DefenceChoice()

    def reading(self, *names: str) -> dict[str, Any]:
        """Arguments for a reader, which would otherwise take the validation split."""
        given = (*names, "label_column", "split", "encoding")
        return {"split": TRAINING} | {n: self.options[n] for n in given if n in self.options}
