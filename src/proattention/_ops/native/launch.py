"""Pack a call for the C++ kernel and run it."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..._penalties import EPS
from ..._settings import COEFFICIENTS_PER_HEAD
from ..._support.errors import InputError
from ..call import Call, hiding_level
from ..custom_op import empty_output
from . import library

_ABSENT = (0, 0, 0, 0, 0)
_FEW_QUERIES = 3  # the kernel takes up to this many row by row, and only in float32


def forward(call: Call) -> Tensor:
    kernel = _kernel()
    if kernel.build == library.BFLOAT16_BUILD and _suits_bfloat16(call):
        output = empty_output(call)
        arrays = [_in_words(x) for x in (call.query, call.key, call.value, output)]
        _run(kernel.shared.robust_attention_forward, call, arrays, bfloat16=True)
        return output
    output = empty_output(call, torch.float32)
    arrays = [_float_rows(call.query), _float_rows(call.key), _float_rows(call.value), output]
    _run(kernel.shared.robust_attention_forward, call, arrays)
    return output if call.query.dtype == torch.float32 else output.to(call.query.dtype)


def backward(call: Call, grad: Tensor, wanted: list[str]) -> list[Tensor]:
    """The gradients of the call's fields named in `wanted`."""
    batch, heads, queries, _ = call.query.shape
    if grad.shape != (batch, heads, queries, call.value.shape[3]) or not grad.is_cpu:
        raise InputError(f"the gradient does not fit the output; got shape {tuple(grad.shape)}")
    *inputs, grad = map(_float_rows, (call.query, call.key, call.value, grad))
    # Query heads that share a key head write apart, so that threads never add to the same place.
    query, key, value = (grad.new_empty(batch, heads, *x.shape[2:]) for x in inputs)
    bias = grad.new_zeros(call.bias.shape) if call.bias is not None and "bias" in wanted else None
    sinks = grad.new_zeros(batch, heads)
    gradients = library.GRADIENTS.pack(
        *[field for x in (grad, query, key, value, bias) for field in _broadcast_view(x)],
        sinks.data_ptr(), call.gradient == "exact",
    )  # fmt: skip
    undone = call._replace(steps=0) if call.gradient == "plain" else call
    _run(_kernel().shared.robust_attention_backward, undone, [*inputs, grad], gradients)
    if heads != (key_heads := call.key.shape[1]):
        key, value = (x.unflatten(1, (key_heads, -1)).sum(2) for x in (key, value))
    grads: dict[str, Any] = {"query": query, "key": key, "value": value, "bias": bias}
    grads["sinks"] = sinks.sum(0)
    return [grads[name].to(getattr(call, name).dtype) for name in wanted]


def _kernel() -> library.Kernel:
    if library.LOADED.fault is not None:  # a graph that was compiled on another machine
        raise RuntimeError(f"the native back end cannot run here: {library.LOADED.fault}")
    return library.LOADED


def _run(
    function: Callable[..., int], call: Call, arrays: list[Tensor], *more: bytes,
    bfloat16: bool = False,
) -> None:  # fmt: skip
    """`arrays` are the query, key, value and output, as the kernel reads them."""
    query, key, value, output = arrays
    # These names keep the converted tensors alive while the kernel reads them.
    keep = None if call.keep is None else _compact(call.keep)
    bias = None if call.bias is None else _compact(call.bias).float().resolve_neg()
    sinks = None if call.sinks is None else _float_rows(call.sinks)
    penalties = _float_array(tuple(call.coefficients))
    batch, heads, queries, key_size = call.query.shape
    _, key_heads, keys, value_size = call.value.shape
    problem = library.PROBLEM.pack(
        query.data_ptr(), *query.stride(),
        key.data_ptr(), *key.stride(),
        value.data_ptr(), *value.stride(),
        output.data_ptr(), *output.stride(),
        *_broadcast_view(keep),
        *_broadcast_view(bias),
        0 if sinks is None else sinks.data_ptr(),
        ctypes.addressof(penalties), len(penalties) // COEFFICIENTS_PER_HEAD,
        batch, heads, key_heads, queries, keys, key_size, value_size,
        -queries if call.first_diagonal is None else call.first_diagonal,
        keys if call.last_diagonal is None else call.last_diagonal,
        call.steps, torch.get_num_threads(), bfloat16,
        call.scale, call.softcap or 0.0, EPS, _hiding_level(call.bias),
    )  # fmt: skip
    if function(problem, *more) != 0:
        raise MemoryError(f"no memory for the attention kernel's scratch space at {keys} keys")


def _suits_bfloat16(call: Call) -> bool:
    if call.query.dtype != torch.bfloat16 or call.query.shape[2] <= _FEW_QUERIES:
        return False
    return all(x.shape[3] % 2 == 0 and x.numel() > 0 for x in (call.query, call.value))


def _in_words(x: Tensor) -> Tensor:
    """bfloat16 seen as float32, with two neighbouring features in each element."""
    *strides, last = x.stride()
    if last != 1 or x.is_neg() or any(each % 2 for each in (x.storage_offset(), *strides)):
        x = x.clone(memory_format=torch.contiguous_format)
    return x.detach().view(torch.float32)


def _float_rows(x: Tensor) -> Tensor:
    """In float32, with the last dimension contiguous."""
    if x.dtype != torch.float32:
        x = x.float()
    return x if x.stride(-1) == 1 and not x.is_neg() else x.resolve_neg().contiguous()


def _compact(mask: Tensor) -> Tensor:
    """Undo `expand`, so that a conversion does not write out N x N."""
    if 0 not in mask.stride():
        return mask
    return mask[tuple(slice(1 if stride == 0 else None) for stride in mask.stride())]


def _broadcast_view(x: Tensor | None) -> tuple[int, ...]:
    if x is None:
        return _ABSENT
    strides = zip(x.shape, x.stride(), strict=True)
    return x.data_ptr(), *[stride if size > 1 else 0 for size, stride in strides]


def _hiding_level(bias: Tensor | None) -> float:
    if bias is None:
        return float("-inf")
    return hiding_level(torch.float32 if bias.dtype == torch.float64 else bias.dtype)


@lru_cache(maxsize=1024)
def _float_array(numbers: tuple[float, ...]) -> "ctypes.Array[ctypes.c_float]":
    return (ctypes.c_float * len(numbers))(*numbers)
