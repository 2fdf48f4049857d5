"""Allocate what each pass needs, and launch its kernels."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..call import Call
from ..custom_op import empty_output
from .arguments import aligned, broadcast, inputs, strided
from .kernels.backward import Trail, key_gradient_kernel, query_gradient_kernel
from .kernels.decode import BOARD_SCALARS, MAX_SPLITS, Splits, decode_kernel
from .kernels.memory import Aligned, Inputs
from .kernels.short import short_kernel
from .kernels.stream import FACTORS, Record, norms_kernel, stream_kernel
from .kernels.weights import NORM_TILE
from .launch import launch
from .tiles import tiles_for
from .variant import Variant

SPLIT_FROM_KEYS = 1024  # below this, the further launches cost more than splitting saves
KEYS_PER_SPLIT = 256


def forward(call: Call, variant: Variant, saved: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """The output. A training variant also fills `saved`, which comes from `empty_record`."""
    x, output = inputs(call, variant), empty_output(call)
    rows = Aligned(output, *output.stride()[:3])
    if variant.kernel == "decode":
        _decode(x, rows, variant)
    elif variant.kernel == "short":
        _over_queries(short_kernel, variant, x, rows)
    else:
        record = Record(rows, x.keep, 0) if saved is None else _record(call, *saved)
        _over_queries(stream_kernel, variant, x, _norms(x, variant), rows, record)
    return output


def empty_record(call: Call) -> tuple[Tensor, Tensor]:
    """Room for the centres and scalars of `Record`."""
    batch, heads, queries, _ = call.query.shape
    means = _differentiated_steps(call) + 1
    return (
        _floats(call.query, batch, heads * means, queries, call.value.shape[3]),
        _floats(call.query, batch, heads, FACTORS.value + means, queries),
    )


def backward(
    call: Call, variant: Variant, saved: tuple[Tensor, Tensor], grad: Tensor
) -> dict[str, Tensor]:
    """The gradients of query, key, value and sinks, and of the bias if the variant has it."""
    x, record = inputs(call, variant), _record(call, *saved)
    batch, key_heads = call.key.shape[:2]
    trail = _empty_trail(record, x, variant)
    grads = {name: _like(getattr(call, name)) for name in ("query", "key", "value")}
    dq, dk, dv = (Aligned(*strided(each)) for each in grads.values())
    dbias = x.bias
    if call.bias is not None and variant.bias_gradient:
        dbias = broadcast(_floats(grad, *call.bias.shape[:3], x.keys).zero_(), x.keys)

    norms, grad_rows = _norms(x, variant), aligned(grad, variant)
    _over_queries(query_gradient_kernel, variant, x, norms, record, trail, grad_rows, dq)
    tiles = _ceil(x.keys, tiles_for("key_gradient_kernel", variant).keys)
    launch(key_gradient_kernel, variant, batch * key_heads * tiles, x, record, trail, dk, dv, dbias)

    if call.bias is not None and variant.bias_gradient:
        grads["bias"] = dbias.data.sum_to_size(call.bias.shape).to(call.bias.dtype)
    if call.sinks is not None:
        grads["sinks"] = trail.projections.data[:, :, -1].sum((0, 2)).to(call.sinks.dtype)
    return grads


def _decode(x: Inputs, output: Aligned, variant: Variant) -> None:
    heads, tile, *_ = tiles_for("decode_kernel", variant)
    programs = output.data.shape[0] * (x.heads // x.group) * _ceil(x.group, heads)
    keys = max(min(x.last_diagonal + 1, x.keys) - max(x.first_diagonal, 0), 1)
    wanted = 1
    if keys >= SPLIT_FROM_KEYS:  # split only as far as gives each multiprocessor a program
        idle = variant.card.multiprocessors // programs
        wanted = max(min(idle, keys // KEYS_PER_SPLIT, MAX_SPLITS.value), 1)
    tiles = _ceil(keys, wanted * tile)
    splits = Splits(_ceil(keys, tiles * tile), tiles)
    programs *= splits.number
    boards = 2 * heads * (2 * variant.value_width + BOARD_SCALARS.value)
    scratch = _floats(output.data, programs * (boards + (heads + 1) * tiles * tile))
    stages = x.steps + 2
    for first, end in [(0, stages)] if splits.number == 1 else pairwise(range(stages + 1)):
        launch(decode_kernel, variant, programs, x, scratch, output, splits, first, end)


def _over_queries(kernel: Any, variant: Variant, x: Inputs, *arguments: Any) -> None:
    tiles = _ceil(x.queries, tiles_for(kernel.__name__, variant).queries)
    launch(kernel, variant, x.query.data.shape[0] * x.heads * tiles, x, *arguments)


def _norms(x: Inputs, variant: Variant) -> Tensor:
    value = x.value.data
    programs = value.shape[0] * value.shape[1] * _ceil(x.keys, NORM_TILE.value)
    norms = value.new_empty(programs * NORM_TILE.value, dtype=_norm_dtype(variant))
    launch(norms_kernel, variant, programs, x, norms)
    return norms


def _record(call: Call, centres: Tensor, scalars: Tensor) -> Record:
    return Record(Aligned(*strided(centres)), strided(scalars), _differentiated_steps(call))


def _empty_trail(record: Record, x: Inputs, variant: Variant) -> Trail:
    query, shape = x.query.data, record.centres.data.shape
    batch, means = shape[0], record.steps + 1
    return Trail(
        Aligned(*strided(query.new_empty(shape))),
        Aligned(*strided(query.new_empty(shape))),
        strided(query.new_empty((batch, x.heads, means, x.queries), dtype=_norm_dtype(variant))),
        strided(_floats(query, batch, x.heads, means + 1, x.queries)),
    )


def _differentiated_steps(call: Call) -> int:
    return 0 if call.gradient == "plain" else call.steps


def _norm_dtype(variant: Variant) -> torch.dtype:
    return torch.float64 if variant.precise else torch.float32


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _ceil(number: int, divisor: int) -> int:
    return -(-number // divisor)
