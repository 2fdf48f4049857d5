"""The portable back end: PyTorch on any device, with memory linear in length both ways."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ..._penalties import WeightFunction
from ..call import Call, is_recorded
from ..custom_op import TENSOR_FIELDS, recomputing_op
from . import passes

_op = recomputing_op("tiled", passes.forward, passes.backward, ", Tensor? seed")


def refusal(call: Call) -> str | None:
    if call.dropout_p > 0 and is_recorded(call.query) and not torch.compiler.is_compiling():
        return "its dropout is seeded on the host, which a CUDA graph cannot replay"
    return None


def attend(call: Call) -> Tensor:
    return _op(*call, _seed(call))


def attend_with_function(call: Call, function: WeightFunction) -> Tensor:
    return _WithFunction.apply(*call, _seed(call), function)


def _seed(call: Call) -> Tensor | None:
    """The backward pass redraws the dropped entries from this instead of storing them."""
    return torch.randint(2**62, (), device="cpu") if call.dropout_p > 0 else None


class _WithFunction(torch.autograd.Function):
    """The same passes, outside the custom op, which cannot be handed a Python function."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*arguments[:TENSOR_FIELDS])
        *ctx.options, seed, function = arguments[TENSOR_FIELDS:]
        ctx.seed, ctx.function = seed, function
        return passes.forward(Call(*arguments[:-2]), seed, function)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        call = Call(*ctx.saved_tensors, *ctx.options)
        wanted = list(compress(Call._fields, ctx.needs_input_grad))
        grads = passes.backward(call, ctx.seed, grad, wanted, ctx.function)
        return *map(dict(zip(wanted, grads, strict=True)).get, Call._fields), None, None
