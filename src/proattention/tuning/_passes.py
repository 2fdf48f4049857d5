"""A frozen, fast copy of the model, and differentiable passes whose memory is bounded."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._models.batching import Batcher
from .._models.precision import BFLOAT16
from .._models.shortcuts import shortcuts_for
from ..defences._stack import put_on


def working_copy(model: nn.Module) -> nn.Module:
    """An undefended copy that shares the weights' memory, but can never change them."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    shared |= {id(each): nn.Parameter(each.detach(), False) for each in model.parameters()}
    working = put_on(copy.deepcopy(model, shared), ()).eval()
    for linear, forward in shortcuts_for(working, BFLOAT16).items():
        vars(linear)["forward"] = forward
    return working


def differentiable(
    batcher: Batcher,
    forward: Callable[[list[Any]], Tensor],
    items: Sequence[Any],
    sizes: Sequence[int],
    recompute: bool,
) -> Tensor:
    """`forward`'s rows for all the items. With `recompute`, one batch is in memory at a time."""
    outputs: list[Tensor] = []

    def run(batch: list[Any]) -> np.ndarray:
        start = sum(map(len, outputs))
        output = checkpoint(forward, batch, use_reentrant=False) if recompute else forward(batch)
        outputs.append(output)
        return np.arange(start, start + len(batch))

    places = batcher.run(run, items, sizes)
    return torch.cat(outputs)[places.tolist()]
