"""Matrix products in bfloat16, on devices that are fast at it."""

import torch
from torch import Tensor, nn

from .._support.devices import has_fast_bfloat16

LEAST_WEIGHTS = 2**16  # a smaller product gains less from bfloat16 than the casts cost


def with_bfloat16_products(model: nn.Module) -> nn.Module:
    """Change the model's large linear layers in place. Its weights must not change afterwards."""
    linears = [module for module in model.modules() if type(module) is nn.Linear]
    for linear in linears[:-1]:  # the last one gives the logits, which must not be rounded
        weight = linear.weight
        suits = weight.dtype == torch.float32 and weight.numel() >= LEAST_WEIGHTS
        if suits and "forward" not in vars(linear) and has_fast_bfloat16(weight.device):
            vars(linear)["forward"] = _Narrow(linear)
    return model


class _Narrow:
    """A linear layer's product in bfloat16, from weights that are cast once."""

    def __init__(self, linear: nn.Linear) -> None:
        self.weight = linear.weight.detach().bfloat16()
        self.bias = None if linear.bias is None else linear.bias.detach().bfloat16()

    def __call__(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input.bfloat16(), self.weight, self.bias).to(input.dtype)
