"""What the custom ops of all back ends share."""

from typing import Any

import torch
from torch import Tensor

from .call import Call, is_traced

# The fields of `Call`, as arguments in a torch.library schema.
CALL_SCHEMA = (
    "Tensor query, Tensor key, Tensor value, Tensor? keep, Tensor? bias, Tensor? sinks, "
    "SymInt? first_diagonal, SymInt? last_diagonal, float scale, float? softcap, float dropout_p, "
    "float[] coefficients, int steps, str gradient"
)
TENSOR_FIELDS = 6  # a call's leading fields, which autograd must be handed to save


def empty_output(call: Call, dtype: torch.dtype | None = None) -> Tensor:
    """Laid out as (batch, queries, heads, size), which the output projection reads as it is."""
    batch, heads, queries, _ = call.query.shape
    size = call.value.shape[3]
    strides = (queries * heads * size, size, heads * size, 1)
    return call.query.new_empty_strided((batch, heads, queries, size), strides, dtype=dtype)


def refuse_second_derivative(ctx: Any, *grads: Any) -> None:
    raise NotImplementedError('second derivatives of robust attention need backend="reference"')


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
