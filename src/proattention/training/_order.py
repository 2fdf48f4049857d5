"""Which rows are held out, and which go together. It all follows from the seed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._support.errors import InputError
from .._support.seeds import derive_seed, shuffled
from ._training_data import TrainRow

BATCHES_SORTED_TOGETHER = 50


def hold_out(
    rows: Sequence[TrainRow], share: float, seed: int
) -> tuple[list[TrainRow], list[TrainRow]]:
    """The rows to train on, and the others. An input's repeats stay on its side."""
    inputs = list(dict.fromkeys(row.input for row in rows))
    count = math.ceil(round(share * len(inputs), 9))
    if count >= len(inputs):
        raise InputError(f"holding out {share:.0%} of {len(rows)} row(s) leaves none to train on")
    held = {inputs[i] for i in shuffled(len(inputs), derive_seed(seed, "held out"))[:count]}
    return [r for r in rows if r.input not in held], [r for r in rows if r.input in held]


def batches(
    rows: Sequence[TrainRow], size: Callable[[Any], int], batch_size: int, seed: int
) -> list[list[TrainRow]]:
    """Every row once, in random batches of like size, so that little of a batch is padding."""
    order = [rows[index] for index in shuffled(len(rows), seed)]
    span = batch_size * BATCHES_SORTED_TOGETHER
    for start in range(0, len(order), span):
        order[start : start + span] = sorted(order[start : start + span], key=lambda r: size(r[0]))
    cut = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [cut[index] for index in shuffled(len(cut), derive_seed(seed, "batches"))]
