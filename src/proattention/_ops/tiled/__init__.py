"""The portable back end: PyTorch on any device, with memory linear in length both ways."""

from typing import Any

import torch
from torch import Tensor

from ..call import Call
from ..custom_op import CALL_SCHEMA, TENSOR_FIELDS, empty_output, refuse_second_derivative
from . import passes

_DIFFERENTIABLE = ("query", "key", "value", "bias", "sinks")


def refusal(call: Call) -> str | None:
    return None


def attend(call: Call) -> Tensor:
    # The backward pass redraws the dropped entries from this seed instead of storing them.
    seed = torch.randint(2**62, (), device="cpu") if call.dropout_p > 0 else None
    return _forward(*call, seed)


@torch.library.custom_op(
    "proattention::tiled", mutates_args=(), schema=f"({CALL_SCHEMA}, Tensor? seed) -> Tensor"
)
def _forward(*arguments: Any) -> Tensor:
    return passes.forward(Call(*arguments[:-1]), arguments[-1])


@torch.library.custom_op(
    "proattention::tiled_backward",
    mutates_args=(),
    schema=f"({CALL_SCHEMA}, Tensor? seed, Tensor grad, str wanted) -> Tensor[]",
)
def _backward(*arguments: Any) -> list[Tensor]:
    *fields, seed, grad, wanted = arguments
    return passes.backward(Call(*fields), seed, grad, wanted.split())


@_forward.register_fake
def _forward_shape(*arguments: Any) -> Tensor:
    return empty_output(Call(*arguments[:-1]))


@_backward.register_fake
def _backward_shapes(*arguments: Any) -> list[Tensor]:
    call = Call(*arguments[:-3])
    inputs = [getattr(call, name) for name in arguments[-1].split()]
    return [x.new_empty(x.shape) for x in inputs]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:TENSOR_FIELDS], inputs[-1])
    ctx.options = inputs[TENSOR_FIELDS:-1]
    call = Call(*inputs[:-1])
    ctx.wanted = [n for n in _DIFFERENTIABLE if getattr(getattr(call, n), "requires_grad", False)]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, seed = ctx.saved_tensors
    grads = _backward(*tensors, *ctx.options, seed, grad, " ".join(ctx.wanted))
    by_name = dict(zip(ctx.wanted, grads, strict=True))
    return *(by_name.get(name) for name in Call._fields), None


_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_autograd(refuse_second_derivative)
