"""Lay a call out as the kernels read it."""

import math

import torch
from torch import Tensor

from ..._penalties import EPS
from ..._settings import COEFFICIENTS_PER_HEAD
from ..._support.devices import in_isolation
from ..call import Call
from .kernels.memory import MAX_ROW_STRIDE, Aligned, Inputs, Strided
from .variant import Variant

_LARGEST_WEIGHT = 16384.0  # the scale cancels; this one keeps float16 weights in range
_LOG2E = math.log2(math.e)

# A few hundred bytes each, and never dropped: a captured CUDA graph may still read one.
_tables: dict[tuple[tuple[float, ...], int, torch.device], Tensor] = {}


def inputs(call: Call, variant: Variant) -> Inputs:
    _, heads, queries, _ = call.query.shape
    _, key_heads, keys, _ = call.key.shape
    table = _table(tuple(call.coefficients), heads, variant.device)
    absent, unit = Strided(table, 0, 0, 0), _LOG2E / variant.unit
    first, last = call.first_diagonal, call.last_diagonal
    return Inputs(
        aligned(call.query, variant),
        aligned(call.key, variant),
        aligned(call.value, variant),
        absent if call.keep is None else broadcast(call.keep, keys),
        absent if call.bias is None else broadcast(call.bias, keys),
        table if call.sinks is None else call.sinks.contiguous(),
        table,
        heads,
        heads // key_heads,
        queries,
        keys,
        -queries if first is None else max(-queries, min(first, keys)),
        keys if last is None else max(-queries, min(last, keys)),
        call.steps,
        call.scale * unit,
        (call.softcap or 1.0) * unit,
    )


def aligned(x: Tensor, variant: Variant) -> Aligned:
    """Copied only if its rows are scattered, or start where wide loads cannot."""
    batch, head, row, column = x.stride()
    scattered = column != 1 or row >= MAX_ROW_STRIDE
    if scattered or (batch | head | row) % variant.alignment or x.data_ptr() % 16:
        x = x.clone(memory_format=torch.contiguous_format)
        batch, head, row, _ = x.stride()
    return Aligned(x, batch, head, row)


def strided(x: Tensor) -> Strided:
    return Strided(x, *x.stride()[:3])


def broadcast(mask: Tensor, keys: int) -> Strided:
    """A mask, with a stride of 0 in each leading dimension that it shares."""
    if keys > 1 and (mask.shape[3] == 1 or mask.stride(3) != 1):
        distinct = tuple(slice(None if stride else 1) for stride in mask.stride()[:3])
        mask = mask[distinct].expand(-1, -1, -1, keys).contiguous()
    (batches, heads, rows, _), (batch, head, row, _) = mask.shape, mask.stride()
    return Strided(mask, batch * (batches > 1), head * (heads > 1), row * (rows > 1))


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _table(coefficients: tuple[float, ...], heads: int, device: torch.device) -> Tensor:
    table = _tables.get((coefficients, heads, device))
    if table is not None:
        return table
    starts = range(0, len(coefficients), COEFFICIENTS_PER_HEAD)
    rows = [_ramp(*coefficients[start : start + COEFFICIENTS_PER_HEAD]) for start in starts]
    if is_capturing(device):  # a graph can record fills, but no copy from the host
        fills = [torch.full((), x, dtype=torch.float32, device=device) for r in rows for x in r]
        return torch.stack(fills).repeat(heads // len(rows))
    rows *= heads // len(rows)
    table = in_isolation(lambda: torch.tensor(rows, dtype=torch.float32, device=device))
    return _tables.setdefault((coefficients, heads, device), table)


def _ramp(
    gain: float, shift: float, low: float, high: float, step_size: float
) -> tuple[float, ...]:
    """`clamp(gain / r - shift, low, high)` as the fields of `kernels.weights.Ramp`."""
    high = min(high, gain / EPS - shift)  # r is at least EPS
    if not high > low:
        return 0.0, 0.0, 0.0, _LARGEST_WEIGHT, step_size
    rise, scale = high - low, _LARGEST_WEIGHT / high
    gain /= rise * math.sqrt(2)
    return gain, -(shift + low) / rise, rise * scale, low * scale, step_size
