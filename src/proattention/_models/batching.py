"""Cut inputs into batches of like size, and make the batches smaller when memory runs out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

MOST_PADDING = {"cpu": 1.08}  # longest over shortest in a batch; elsewhere full batches matter more
USUAL_SIZE = 128  # longer inputs go in proportionally smaller batches


def default_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 256


class Batcher:
    def __init__(self, batch_size: int | None, device: torch.device) -> None:
        self.batch_size = batch_size or default_batch_size(device)
        self.most_padding = MOST_PADDING.get(device.type, 2.0)

    def run(
        self, forward: Callable[[list[Any]], np.ndarray], items: Sequence[Any], sizes: Sequence[int]
    ) -> np.ndarray:
        """`forward`'s rows for all the items, in their order."""
        order = sorted(range(len(items)), key=lambda i: -sizes[i])
        outputs, done = [], 0
        while done < len(order):
            longest = sizes[order[done]]
            count = max(1, self.batch_size * USUAL_SIZE // max(longest, USUAL_SIZE))
            next_up = order[done : done + count]
            batch = [i for i in next_up if sizes[i] * self.most_padding >= longest]
            try:
                outputs.append(forward([items[i] for i in batch]))
                done += len(batch)
            except (RuntimeError, MemoryError) as error:
                if len(batch) == 1 or not out_of_memory(error):
                    raise
                self.batch_size = max(1, self.batch_size * len(batch) // count // 2)
        return np.concatenate(outputs)[np.argsort(order)]


def out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    known = isinstance(error, (torch.OutOfMemoryError, MemoryError))
    return known or any(sign in str(error) for sign in signs)
