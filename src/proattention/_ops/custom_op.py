"""What the custom ops of all back ends share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .call import Call, is_traced, recheck

# The fields of `Call`, as arguments in a torch.library schema.
CALL_SCHEMA = (
    "Tensor query, Tensor key, Tensor value, Tensor? keep, Tensor? bias, Tensor? sinks, "
    "SymInt? first_diagonal, SymInt? last_diagonal, float scale, float? softcap, float dropout_p, "
    "float[] coefficients, int steps, str gradient"
)
TENSOR_FIELDS = 6  # a call's leading fields, which autograd must be handed to save
_DIFFERENTIABLE = ("query", "key", "value", "bias", "sinks")


def empty_output(call: Call, dtype: torch.dtype | None = None) -> Tensor:
    """Laid out as (batch, queries, heads, size), which the output projection reads as it is."""
    batch, heads, queries, _ = call.query.shape
    size = call.value.shape[3]
    strides = (queries * heads * size, size, heads * size, 1)
    return call.query.new_empty_strided((batch, heads, queries, size), strides, dtype=dtype)


def refuse_second_derivative(ctx: Any, *grads: Any) -> None:
    raise NotImplementedError('second derivatives of robust attention need backend="reference"')


def recomputing_op(
    name: str,
    forward: Callable[..., Tensor],
    backward: Callable[..., list[Tensor]],
    extra_schema: str = "",
) -> Callable[..., Tensor]:
    """A differentiable op on a call's fields and some extra tensors, which saves only its inputs.

    It runs `forward(call, *extra)`, and `backward(call, *extra, grad, wanted)`, which returns a
    contiguous gradient for each field named in `wanted`.
    """
    fields, schema = len(Call._fields), CALL_SCHEMA + extra_schema

    @torch.library.custom_op(
        f"proattention::{name}", mutates_args=(), schema=f"({schema}) -> Tensor"
    )
    def forward_op(*arguments: Any) -> Tensor:
        return forward(recheck(Call(*arguments[:fields])), *arguments[fields:])

    @torch.library.custom_op(
        f"proattention::{name}_backward",
        mutates_args=(),
        schema=f"({schema}, Tensor grad, str wanted) -> Tensor[]",
    )
    def backward_op(*arguments: Any) -> list[Tensor]:
        call = recheck(Call(*arguments[:fields]))
        return backward(call, *arguments[fields:-1], arguments[-1].split())

    def gradient_shapes(*arguments: Any) -> list[Tensor]:
        inputs = [getattr(Call(*arguments[:fields]), each) for each in arguments[-1].split()]
        return [x.new_empty(x.shape) for x in inputs]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:TENSOR_FIELDS], *inputs[fields:])
        ctx.options = inputs[TENSOR_FIELDS:fields]
        tensors = {each: getattr(Call(*inputs[:fields]), each) for each in _DIFFERENTIABLE}
        ctx.wanted = [each for each, x in tensors.items() if x is not None and x.requires_grad]

    def differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors  # checkpointing lets them be read only once
        tensors, extra = saved[:TENSOR_FIELDS], saved[TENSOR_FIELDS:]
        grads = backward_op(*tensors, *ctx.options, *extra, grad, " ".join(ctx.wanted))
        by_name = dict(zip(ctx.wanted, grads, strict=True))
        return *(by_name.get(each) for each in Call._fields), *[None] * len(extra)

    forward_op.register_fake(lambda *arguments: empty_output(Call(*arguments[:fields])))
    forward_op.register_autograd(differentiate, setup_context=save)
    backward_op.register_fake(gradient_shapes)
    backward_op.register_autograd(refuse_second_derivative)
    return forward_op


def is_jit_tracing() -> bool:
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


def is_observed(call: Call) -> bool:
    """Whether something must see this call as an op: a compiler, a tracer or a tensor subclass.

    When nothing does, a back end may launch directly, and save the dispatcher's cost.
    """
    return (
        torch.compiler.is_compiling()
        or not type(call.query) is type(call.key) is type(call.value) is Tensor
        or is_traced()
    )
