"""Decoding: one query, with the keys split among programs.

A tile's BM rows are query heads that share a key head. Stage 0 reads the keys and keeps their
scores, stages 1 to `steps` read only the values, and one more writes the output. With several
splits each stage is a launch of its own, which is the barrier between them.

Each program owns a slice of the scratch buffer: two boards, which the stages write in turn while
they read the other, then `span` norms and BM rows of `span` scores. A row of a board holds a
weighted sum, the centre, and the three numbers named below.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .memory import (
    Aligned,
    Inputs,
    Place,
    address,
    inverse,
    load_keys,
    load_rows,
    load_values,
    product,
    store_rows,
    trim,
)
from .ranges import Range, extent, leap, narrowed
from .scores import LOWEST, capped, exponential, key_share, masked
from .weights import (
    Ramp,
    anchored,
    half_square,
    load_ramp,
    squared_distances,
    stepped,
    weight_and_slope,
)

MAX_SPLITS = tl.constexpr(16)
BOARD_SCALARS = tl.constexpr(16)  # three are used; the rest keep rows aligned
_TOTAL, _TOP, _MASS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


class Splits(NamedTuple):
    number: int
    tiles: int  # of keys, in each split


class _Slice(NamedTuple):
    """This program's keys, and where it keeps their norms and scores."""

    keys: Range
    norms: tl.tensor
    scores: tl.tensor


@triton.jit
def _softmax_stage(
    x: Inputs, at: Place, own: _Slice, V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    heads = tl.minimum(at.head + tl.arange(0, BM), (at.key_head + 1) * x.group - 1)
    q = load_rows(address(x.query, at.batch, heads, 0), None, V.key_size, V.key_width)
    rows, i = _mask_rows(at, heads, V), tl.full((BM, 1), 0, tl.int32)
    top, totals = tl.full((BM,), LOWEST, tl.float32), tl.full((BM, BN), 0, tl.float32)
    sums = tl.full((BM, V.value_width), 0, tl.float32)
    keys, skipped = own.keys, 0
    for j in range(0, extent(keys, keys.start, keys.stop, V), BN):
        skipped += leap(keys, keys.start + j + skipped, V)
        first, local = keys.start + j + skipped, tl.multiple_of(j, BN) + tl.arange(0, BN)
        n = first + tl.arange(0, BN)
        k = load_keys(x, at, first, keys.stop, V, BN)
        v = load_values(x, at, first, keys.stop, V, BN)
        scores = masked(capped(product(q, tl.trans(k)), x, V), x, rows, i, n[None, :], V)
        scores = tl.where(n[None, :] < keys.stop, scores, -float("inf"))
        tl.store(own.scores[:, None] + local[None, :], scores)
        if not V.precise:
            tl.store(own.norms + local, half_square(v, V))
        higher = tl.maximum(top, tl.max(scores, 1))
        fade, top = exponential(top - higher, V)[:, None], higher
        p = trim(exponential(scores - top[:, None], V), v.dtype)
        sums, totals = product(p, v, sums * fade), totals * fade + p
    return sums, tl.sum(totals, 1), top


@triton.jit
def _reweighting_stage(
    z: tl.tensor, top: tl.tensor, ramp: Ramp, x: Inputs, at: Place, own: _Slice,
    V: tl.constexpr, BN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    anchor, anchor_norm = anchored(z, x.value.data.dtype.element_ty, V)
    sums, totals = tl.full(z.shape, 0, tl.float32), tl.full((z.shape[0], BN), 0, tl.float32)
    keys, skipped = own.keys, 0
    for j in range(0, extent(keys, keys.start, keys.stop, V), BN):
        skipped += leap(keys, keys.start + j + skipped, V)
        first, local = keys.start + j + skipped, tl.multiple_of(j, BN) + tl.arange(0, BN)
        v = load_values(x, at, first, keys.stop, V, BN)
        scores = tl.load(own.scores[:, None] + local[None, :])
        norms = half_square(v, V) if V.precise else tl.load(own.norms + local)
        squares = squared_distances(anchor, anchor_norm, v, norms, V)
        p = exponential(scores - top[:, None], V) * weight_and_slope(squares, ramp, V)[0]
        p = trim(p, v.dtype)
        sums, totals = product(p, v, sums), totals + p
    return sums, tl.sum(totals, 1)


@triton.jit
def _mask_rows(at: Place, heads: tl.tensor, V: tl.constexpr) -> Place:
    """The place at which to read masks: a head for each row, if any mask tells them apart."""
    return Place(at.batch, heads[:, None] if V.keep_pairs or V.bias_pairs else at.head, at.key_head)


@triton.jit
def _merge(
    boards: tl.tensor, pitch: tl.tensor, splits: Splits, V: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The mean, total weight and largest score over all splits. `boards` are the first's rows."""
    split = tl.arange(0, MAX_SPLITS)[None, :]
    rows, live = boards[:, None] + split * pitch, split < splits.number
    tops = tl.load(rows + 2 * V.value_width + _TOP, live, LOWEST)
    top = tl.max(tops, 1)
    fade = exponential(tops - top[:, None], V)
    total = tl.sum(fade * tl.load(rows + 2 * V.value_width + _TOTAL, live, 0.0), 1)
    d = tl.arange(0, V.value_width)[None, None, :]
    sums = tl.sum(tl.load(rows[:, :, None] + d, live[:, :, None], 0.0) * fade[:, :, None], 1)
    return sums * inverse(total)[:, None], total, top


@triton.jit
def _post(
    board: tl.tensor, sums: tl.tensor, total: tl.tensor, top: tl.tensor, V: tl.constexpr
) -> None:
    tl.store(board[:, None] + tl.arange(0, V.value_width)[None, :], sums)
    tl.store(board + 2 * V.value_width + _TOTAL, total)
    tl.store(board + 2 * V.value_width + _TOP, top)


@triton.jit
def decode_kernel(
    x: Inputs, scratch: tl.tensor, output: Aligned, splits: Splits, first_stage: tl.tensor,
    end_stage: tl.tensor, V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """The stages in the given range, for one split of the keys and BM heads."""
    ROW: tl.constexpr = 2 * V.value_width + BOARD_SCALARS
    split, tile = tl.program_id(0) % splits.number, tl.program_id(0) // splits.number
    tiles, key_heads, row = tl.cdiv(x.group, BM), x.heads // x.group, tl.arange(0, BM)
    key_head = tile // tiles % key_heads
    at = Place(tile // tiles // key_heads, key_head * x.group + tile % tiles * BM, key_head)
    live = at.head + row < (key_head + 1) * x.group
    heads = tl.where(live, at.head + row, (key_head + 1) * x.group - 1)

    span = splits.tiles * BN
    pitch = 2 * BM * ROW + (BM + 1) * span.to(tl.int64)
    base = scratch + tl.program_id(0) * pitch
    start = tl.maximum(x.first_diagonal, 0) + split * span
    stop = tl.minimum(tl.minimum(x.last_diagonal + 1, x.keys), start + span)
    rows, i = _mask_rows(at, heads, V), tl.full((BM, 1), 0, tl.int32)
    keys = narrowed(start, stop, start, x, rows, i, V, BN, True)
    own = _Slice(keys, base + 2 * BM * ROW, base + 2 * BM * ROW + (row + 1) * span)

    if first_stage == 0:
        own_sums, own_total, own_top = _softmax_stage(x, at, own, V, BM, BN)
        _post(base + row * ROW, own_sums, own_total, own_top, V)
    ramp, d = load_ramp(x, heads[:, None]), tl.arange(0, V.value_width)[None, :]
    for t in tl.range(tl.maximum(first_stage, 1), end_stage, num_stages=1):
        tl.debug_barrier()  # within one launch, other threads' stores are read back below
        read, write = base + ((t - 1) % 2 * BM + row) * ROW, base + (t % 2 * BM + row) * ROW
        z, total, top = _merge(read - split * pitch, pitch, splits, V)
        if V.damped:
            last = tl.load(read[:, None] + V.value_width + d, t > 1, 0.0)
            z = tl.where(t > 1, stepped(last, z, ramp, V), z)
            tl.store(write[:, None] + V.value_width + d, z)
        if V.sinks:
            mass = tl.load(read + 2 * V.value_width + _MASS, t > 1, 0.0)
            mass = tl.where(t > 1, mass, key_share(total, top, x, heads, V))
            tl.store(write + 2 * V.value_width + _MASS, mass)
        if t <= x.steps:
            top = tl.load(read + 2 * V.value_width + _TOP)
            sums, total = _reweighting_stage(z, top, ramp, x, at, own, V, BN)
            _post(write, sums, total, top, V)
        elif split == 0:
            if V.sinks:
                z *= mass[:, None]
            store_rows(address(output, at.batch, heads, 0), live, z, V.value_size)
