"""The kernels as custom ops, which autograd and torch.compile treat as single steps.

`refusal` has normally seen a variant pass its self-check. A compiled graph can still bring one
that it has not seen, so each op asks again, and leaves a faulty one's work to `tiled`.
"""

from typing import Any

import torch
from torch import Tensor

from ..call import Call, recheck
from ..custom_op import CALL_SCHEMA, TENSOR_FIELDS, empty_output, refuse_second_derivative
from ..tiled import passes as tiled
from . import passes
from .selfcheck import fault
from .variant import features, inference_kernels, variant_of

_FIELDS = len(Call._fields)


def infer(call: Call) -> Tensor:
    (kernel,) = inference_kernels(call, call.query.dtype)
    variant = variant_of(*features(call, kernel))
    return tiled.forward(call, None) if fault(variant) else passes.forward(call, variant)


@torch.library.custom_op(
    "proattention::triton", mutates_args=(), schema=f"({CALL_SCHEMA}) -> Tensor"
)
def inference(*arguments: Any) -> Tensor:
    return infer(recheck(Call(*arguments)))


@torch.library.custom_op(
    "proattention::triton_training",
    mutates_args=(),
    schema=f"({CALL_SCHEMA}, bool bias_gradient) -> (Tensor, Tensor, Tensor)",
)
def training(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    call = recheck(Call(*arguments[:_FIELDS]))
    variant = variant_of(*features(call, "training", arguments[-1]))
    centres, scalars = passes.empty_record(call)
    if fault(variant):
        return tiled.forward(call, None), centres.fill_(torch.nan), scalars.fill_(torch.nan)
    return passes.forward(call, variant, (centres, scalars)), centres, scalars


@torch.library.custom_op(
    "proattention::triton_backward",
    mutates_args=(),
    schema=(
        f"({CALL_SCHEMA}, bool bias_gradient, Tensor centres, Tensor scalars, Tensor grad)"
        " -> Tensor[]"
    ),
)
def _backward(*arguments: Any) -> list[Tensor]:
    call, (bias_gradient, centres, scalars, grad) = Call(*arguments[:_FIELDS]), arguments[_FIELDS:]
    variant = variant_of(*features(call, "training", bias_gradient))
    names = _differentiated(call, bias_gradient)
    if fault(variant):
        return tiled.backward(call, None, grad, names)
    grads = passes.backward(call, variant, (centres, scalars), grad)
    return [grads[name] for name in names]


def _differentiated(call: Call, bias_gradient: bool) -> list[str]:
    optional = ["bias"] * bias_gradient + ["sinks"] * (call.sinks is not None)
    return ["query", "key", "value", *optional]


@inference.register_fake
def _inference_shape(*arguments: Any) -> Tensor:
    return empty_output(Call(*arguments))


@training.register_fake
def _training_shapes(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    call = Call(*arguments[:_FIELDS])
    return empty_output(call), *passes.empty_record(call)


@_backward.register_fake
def _backward_shapes(*arguments: Any) -> list[Tensor]:
    call = Call(*arguments[:_FIELDS])
    inputs = [getattr(call, name) for name in _differentiated(call, arguments[_FIELDS])]
    return [x.new_empty(x.shape) for x in inputs]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:TENSOR_FIELDS], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or the record would get gradients of zeros, as large as it
    ctx.options = inputs[TENSOR_FIELDS:]
    ctx.names = _differentiated(Call(*inputs[:_FIELDS]), inputs[-1])


def _differentiate(ctx: Any, grad: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
    by_name = {}
    if grad is not None:
        *tensors, centres, scalars = ctx.saved_tensors
        grads = _backward(*tensors, *ctx.options, centres, scalars, grad)
        by_name = dict(zip(ctx.names, grads, strict=True))
    return *(by_name.get(name) for name in Call._fields), None


training.register_autograd(_differentiate, setup_context=_save)
_backward.register_autograd(refuse_second_derivative)
