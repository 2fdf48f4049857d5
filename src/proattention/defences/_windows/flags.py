"""The labels that Windows guards, and by how much a row of logits raises each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._support.errors import InputError
from .._target import Outputs

LARGEST = 1e9  # stands for an infinite logit, which could not be subtracted


@dataclass(frozen=True)
class Flags:
    outputs: Outputs
    columns: list[int]
    margin: float

    @classmethod
    def of(cls, given: Sequence[str | int], outputs: Outputs | None, margin: float) -> Self:
        from ..._data.names import listing  # which `import proattention` skips

        if outputs is None:
            raise InputError("windows needs a text classifier that gives classes or labels")
        names, apart = outputs.names, outputs.boundaries is not None
        found = {_column(flag, outputs) for flag in given}
        if not given:  # a model with one output has nothing else to flag
            found = set(range(len(names))) if apart else {x for _, x in outputs.own[:1]}
            if not apart and len(outputs.own) != 1:
                raise InputError(
                    "windows must be told which class to guard, as in Windows(flag='spam') or "
                    f"windows:flag=spam. This model has {listing(names)}."
                )
        if not (columns := sorted(each for each in found if each is not None)):
            raise InputError(f"windows guards none of the labels in the data: {listing(names)}")
        if not apart and len(columns) == len(names):
            raise InputError("windows needs a harmless class, so flag cannot name every class")
        return cls(outputs, columns, margin)

    def leads(self, logits: np.ndarray) -> np.ndarray:
        """Of windows. A label is raised where its lead is above 0."""
        logits = logits.clip(-LARGEST, LARGEST)
        return logits[:, self.columns] - self._bars(logits) - self.margin

    def closest(self, logits: np.ndarray) -> np.ndarray:
        return np.abs(self.leads(logits)).min(axis=1)

    def raised(self, logits: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """The whole texts' logits, with at least these leads. Other labels keep their order."""
        logits = np.array(logits, np.float64).clip(-LARGEST, LARGEST)
        bars = self._bars(logits)
        # A pipeline's float32 must not round a lead away, however large the logits are.
        least = np.nextafter(bars.astype(np.float32), np.float32(np.inf))
        wanted = np.where(leads > 0, np.maximum(bars + leads, least), bars + leads)
        logits[:, self.columns] = np.maximum(logits[:, self.columns], wanted)
        return logits

    def _bars(self, logits: np.ndarray) -> np.ndarray:
        if self.outputs.boundaries is not None:
            return np.array(self.outputs.boundaries, np.float64)[self.columns]
        return np.delete(logits, self.columns, axis=1).max(axis=1, keepdims=True)


def _column(flag: str | int, outputs: Outputs) -> int | None:
    from ..._data.label_map import find_class
    from ..._data.names import listing

    own = outputs.own or [(name, column) for column, name in enumerate(outputs.names)]
    names = [name for name, _ in own]
    if (place := find_class(str(flag), names)) is not None:
        return own[place][1]
    if (column := find_class(str(flag), outputs.names)) is not None:
        return column
    if not str(flag).isdecimal() or len(str(flag)) > 18 or int(flag) >= len(own):
        raise InputError(f"windows cannot flag {flag!r:.60}: the model has {listing(names)}")
    return own[int(flag)][1]
