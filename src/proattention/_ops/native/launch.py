"""Pack a call for the C++ kernel and run it."""

import ctypes
from functools import lru_cache

import torch
from torch import Tensor

from ..._penalties import EPS
from ..._settings import COEFFICIENTS_PER_HEAD
from ..call import Call, hiding_level
from ..custom_op import empty_output
from . import library

_ABSENT = (0, 0, 0, 0, 0)


def launch(call: Call) -> Tensor:
    forward = library.LOADED.forward
    if forward is None:  # a graph that was compiled on another machine
        raise RuntimeError(f"the native back end cannot run here: {library.LOADED.fault}")
    # These names keep the converted tensors alive while the kernel reads them.
    query, key, value = _float_rows(call.query), _float_rows(call.key), _float_rows(call.value)
    keep = None if call.keep is None else _compact(call.keep)
    bias = None if call.bias is None else _compact(call.bias).float().resolve_neg()
    sinks = None if call.sinks is None else _float_rows(call.sinks)
    penalties = _float_array(tuple(call.coefficients))
    output = empty_output(call, torch.float32)
    batch, heads, queries, key_size = query.shape
    _, key_heads, keys, value_size = value.shape
    problem = library.PROBLEM.pack(
        query.data_ptr(), *query.stride(),
        key.data_ptr(), *key.stride(),
        value.data_ptr(), *value.stride(),
        output.data_ptr(), *output.stride(),
        *_mask_view(keep),
        *_mask_view(bias),
        0 if sinks is None else sinks.data_ptr(),
        ctypes.addressof(penalties), len(penalties) // COEFFICIENTS_PER_HEAD,
        batch, heads, key_heads, queries, keys, key_size, value_size,
        -queries if call.first_diagonal is None else call.first_diagonal,
        keys if call.last_diagonal is None else call.last_diagonal,
        call.steps, torch.get_num_threads(),
        call.scale, call.softcap or 0.0, EPS, _hiding_level(call.bias),
    )  # fmt: skip
    if forward(problem) != 0:
        raise MemoryError(f"no memory for the attention kernel's scratch space at {keys} keys")
    return output if call.query.dtype == torch.float32 else output.to(call.query.dtype)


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


def _mask_view(mask: Tensor | None) -> tuple[int, ...]:
    if mask is None:
        return _ABSENT
    strides = zip(mask.shape, mask.stride(), strict=True)
    return mask.data_ptr(), *[stride if size > 1 else 0 for size, stride in strides]


def _hiding_level(bias: Tensor | None) -> float:
    if bias is None:
        return float("-inf")
    return hiding_level(torch.float32 if bias.dtype == torch.float64 else bias.dtype)


@lru_cache(maxsize=1024)
def _float_array(numbers: tuple[float, ...]) -> "ctypes.Array[ctypes.c_float]":
    return (ctypes.c_float * len(numbers))(*numbers)
