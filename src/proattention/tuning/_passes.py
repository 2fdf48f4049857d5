"""A frozen, fast copy of the model, and differentiable passes whose memory is bounded."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .._models.batching import Batcher
from .._support.devices import has_fast_bfloat16
from ..defences._stack import put_on

LEAST_WEIGHTS = 2**16  # a smaller product gains less from bfloat16 than the casts cost


def working_copy(model: nn.Module) -> nn.Module:
    """An undefended copy that shares the weights' memory, but can never change them."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    shared |= {id(each): nn.Parameter(each.detach(), False) for each in model.parameters()}
    frozen = put_on(copy.deepcopy(model, shared), ()).eval()
    linears = [module for module in frozen.modules() if type(module) is nn.Linear]
    for linear in linears[:-1]:  # the last one gives the logits, which must not be rounded
        weight = linear.weight
        suits = weight.dtype == torch.float32 and weight.numel() >= LEAST_WEIGHTS
        if suits and "forward" not in vars(linear) and has_fast_bfloat16(weight.device):
            vars(linear)["forward"] = _Narrow(linear)
    return frozen


class _Narrow:
    """A linear layer's product in bfloat16, from weights that are cast once."""

    def __init__(self, linear: nn.Linear) -> None:
        self.weight = linear.weight.bfloat16()
        self.bias = None if linear.bias is None else linear.bias.bfloat16()

    def __call__(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input.bfloat16(), self.weight, self.bias).to(input.dtype)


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
