"""What the kernels need to know of a GPU."""

from functools import cache
from typing import Any, NamedTuple

import torch

from .kernels.weights import INTERPRETED


class Card(NamedTuple):
    capability: int  # 80 for sm_80
    shared_memory: int  # bytes that one program may use
    multiprocessors: int


H100 = Card(90, 227 * 1024, 132)


@cache
def card_of(device: torch.device) -> Card:
    if INTERPRETED:
        return H100
    found: Any = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    return Card(capability, found.shared_memory_per_block_optin, found.multi_processor_count)
