"""Split the rows three ways, so that no row, nor a duplicate of it, is on two sides."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from .._runs.task import Task
from .._support.errors import InputError
from .._support.files import Record
from .._support.seeds import shuffled

HELD_OUT_SHARE, USUAL_HELD_OUT = 0.35, 300
VALIDATION_SHARE, MOST_VALIDATION = 0.3, 500
LEAST_LEFT = 4  # distinct rows, for fitting and validation together


class RowSplits(NamedTuple):
    """Positions of a task's cases, in random order."""

    fit: list[int]
    validation: list[int]
    held_out: list[int]
    duplicates: int  # left out
    used: frozenset[Hashable]  # the keys of the rows for fitting and validation

    def counts(self) -> Record:
        sizes = {name: len(getattr(self, name)) for name in ("fit", "validation", "held_out")}
        return sizes | {"duplicates": self.duplicates}


def split_rows(
    task: Task, key: Callable[[int], Hashable], holdout: int | None, seed: int
) -> RowSplits:
    """The held-out rows are those of `evaluate(limit=holdout, seed=seed)`, duplicates and all."""
    ranks = np.argsort(shuffled(task.settings["data"]["rows"], seed))
    order = np.argsort(ranks[list(task.places)]).tolist()
    holdout = holdout or usual_holdout(len(order))
    held_out, others = order[:holdout], order[holdout:]
    kept_back, firsts = set(map(key, held_out)), dict[Hashable, int]()
    for position in others:
        if (name := key(position)) not in kept_back:
            firsts.setdefault(name, position)
    left = list(firsts.values())
    if len(left) < LEAST_LEFT:
        raise InputError(
            f"too few rows to tune on: of {len(order):,}, {len(held_out):,} are held out, which "
            f"leaves {len(left)} distinct ones. Give more rows, or a smaller --holdout."
        )
    count = min(round(VALIDATION_SHARE * len(left)), MOST_VALIDATION)
    return RowSplits(
        left[count:], left[:count], held_out, len(others) - len(left), frozenset(firsts)
    )


def usual_holdout(rows: int) -> int:
    return min(max(round(HELD_OUT_SHARE * rows), 1), USUAL_HELD_OUT)


def in_parts(positions: list[int], size: int) -> list[list[int]]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]
