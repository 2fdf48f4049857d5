"""Prefill of any length: each step streams the keys past a tile of queries."""

from typing import NamedTuple

import triton
import triton.language as tl

from .memory import (
    Aligned,
    Inputs,
    Place,
    Strided,
    address,
    inverse,
    load_keys,
    load_queries,
    load_values,
    product,
    query_tile,
    store_rows,
    trim,
)
from .ranges import Range, extent, leap, visible_keys
from .scores import LOWEST, bounded, capped, exponential, key_share, masked
from .weights import (
    NORM_TILE,
    SMOOTHING,
    Ramp,
    anchored,
    half_square,
    load_ramp,
    norms_of,
    squared_distances,
    stepped,
    weight_and_slope,
)

# The rows of `Record.scalars`. Step t has row FACTORS + t.
TOP, MASS, FACTORS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
NORMS_AT_ONCE = tl.constexpr(256)


class Record(NamedTuple):
    """What the backward pass needs of the starting mean and the first `steps` steps."""

    centres: Aligned  # (batch, heads * (steps + 1), queries, value size)
    # For each query: its largest score, the keys' share, and each step's size / sum of weights.
    scalars: Strided
    steps: int


class _Span(NamedTuple):
    """A query tile's keys. Tiles from `inner` to `outer` lie wholly inside the band."""

    keys: Range
    inner: tl.tensor
    outer: tl.tensor


@triton.jit
def norms_kernel(x: Inputs, norms: tl.tensor, V: tl.constexpr) -> None:
    tiles, key_heads = tl.cdiv(x.keys, NORM_TILE), x.heads // x.group
    key_head = tl.program_id(0) // tiles % key_heads
    at = Place(tl.program_id(0) // tiles // key_heads, key_head * x.group, key_head)
    first = tl.program_id(0) % tiles * NORM_TILE
    v = load_values(x, at, first, x.keys, V, NORM_TILE)
    tl.store(norms_of(norms, x, at) + first + tl.arange(0, NORM_TILE), half_square(v, V))


@triton.jit
def _span(
    x: Inputs, at: Place, first: tl.tensor, V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
) -> _Span:
    keys = visible_keys(x, at, first, V, BM, BN)
    last = tl.minimum(first + BM, x.queries) - 1
    inner = tl.cdiv(tl.maximum(last + x.first_diagonal, keys.start), BN) * BN
    outer = tl.maximum(tl.minimum(first + x.last_diagonal + 1, keys.stop), inner) // BN * BN
    return _Span(keys, inner, outer)


@triton.jit
def _sweep(
    sums: tl.tensor, total: tl.tensor, top: tl.tensor, x: Inputs, at: Place, i: tl.tensor,
    q: tl.tensor, step: tl.tuple, span: _Span, V: tl.constexpr, BN: tl.constexpr,
    EDGES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """The inner tiles, or those on both edges: online softmax, or a reweighting `step`."""
    gap, skipped = span.outer - span.inner, 0
    if EDGES:
        start, length = span.keys.start, span.keys.stop - span.keys.start - gap
    else:
        start, length = span.inner, extent(span.keys, span.inner, span.outer, V)
    # Counted from 0, or Triton does not overlap this loop's loads with its arithmetic.
    for j in tl.range(0, length, BN, num_stages=1 if EDGES else None):
        first = start + j
        if EDGES:
            first = tl.where(first < span.inner, first, first + gap)
            k, v = load_keys(x, at, first, x.keys, V, BN), load_values(x, at, first, x.keys, V, BN)
        else:
            skipped += leap(span.keys, first + skipped, V)
            first += skipped
            k, v = load_keys(x, at, first, None, V, BN), load_values(x, at, first, None, V, BN)
        n = tl.multiple_of(first, BN) + tl.arange(0, BN)
        products = product(q, tl.trans(k))
        if step is not None:
            anchor, anchor_norm, norms, ramp = step
            squares = squared_distances(anchor, anchor_norm, v, tl.load(norms + n), V)
        scores = masked(capped(products, x, V), x, at, i[:, None], n[None, :], V, not EDGES)
        if EDGES:
            scores = bounded(scores, x, i[:, None], n[None, :], V)
        if step is None:
            higher = tl.maximum(top, tl.max(scores, 1))
            fade = exponential(top - higher, V)
            sums, total, top = sums * fade[:, None], total * fade, higher
            p = exponential(scores - top[:, None], V)
            if V.recorded:  # gradients take v - z, in which a rounded total would show
                p = trim(p, v.dtype)
        else:
            p = exponential(scores - top[:, None], V) * weight_and_slope(squares, ramp, V)[0]
            # Truncation's bias cancels in the mean, but not in the recorded total.
            p = trim(p, v.dtype, V.recorded)
        total += tl.sum(p, 1)
        sums = product(p, v, sums)
    return sums, total, top


@triton.jit
def _mean(
    top: tl.tensor, x: Inputs, at: Place, i: tl.tensor, q: tl.tensor, step: tl.tuple, span: _Span,
    V: tl.constexpr, BN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    # Without a band, the only edge is the ragged end, where narrow tiles waste less.
    EDGE: tl.constexpr = BN if V.banded or BN <= 32 else 32
    sums = tl.full((q.shape[0], V.value_width), 0, tl.float32)
    total = tl.full(top.shape, 0, tl.float32)
    sums, total, top = _sweep(sums, total, top, x, at, i, q, step, span, V, BN, False)
    sums, total, top = _sweep(sums, total, top, x, at, i, q, step, span, V, EDGE, True)
    return sums * inverse(total)[:, None], total, top


@triton.jit
def _is_settled(
    z: tl.tensor, norms: tl.tensor, keys: Range, ramp: Ramp, V: tl.constexpr
) -> tl.tensor:
    """Whether every weight is provably the highest, so that no step can move these centres.

    No distance exceeds |z| + |v|, and weights only fall with the distance.
    """
    largest = tl.full((NORMS_AT_ONCE,), 0, norms.dtype.element_ty)
    for first in range(keys.start, keys.stop, NORMS_AT_ONCE):
        n = first + tl.arange(0, NORMS_AT_ONCE)
        largest = tl.maximum(largest, tl.load(norms + n, n < keys.stop, 0))
    reach = (tl.sqrt(half_square(z, V)) + tl.sqrt(tl.max(largest, 0))).to(tl.float32)
    least = weight_and_slope(reach * reach + SMOOTHING * SMOOTHING, ramp, V)[0]
    # As a column: for sm_100, Triton 3.7 crashes on reducing the vector itself.
    return tl.min(least[:, None]) >= ramp.height + ramp.floor


@triton.jit
def _remember(
    record: Record, t: tl.tensor, z: tl.tensor, factor: tl.tensor, x: Inputs, at: Place,
    i: tl.tensor, V: tl.constexpr,
) -> None:  # fmt: skip
    live = (i < x.queries) & (t <= record.steps)
    starts = address(record.centres, at.batch, at.head * (record.steps + 1) + t, i)
    store_rows(starts, live, z, V.value_size)
    tl.store(address(record.scalars, at.batch, at.head, t + FACTORS) + i, factor, live)


@triton.jit
def stream_kernel(
    x: Inputs, norms: tl.tensor, output: Aligned, record: Record,
    V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each tile of queries. The centre stays in registers through all steps."""
    at, first = query_tile(x, BM)
    i, span = first + tl.arange(0, BM), _span(x, at, first, V, BM, BN)
    q, ramp, live = load_queries(x, at, i, V), load_ramp(x, at.head), i < x.queries
    z, total, top = _mean(tl.full((BM,), LOWEST, tl.float32), x, at, i, q, None, span, V, BN)
    if V.sinks:
        mass = key_share(total, top, x, at.head, V)
    if V.recorded:
        _remember(record, 0, z, inverse(total), x, at, i, V)
        tl.store(address(record.scalars, at.batch, at.head, TOP) + i, top, live)
        if V.sinks:
            tl.store(address(record.scalars, at.batch, at.head, MASS) + i, mass, live)
    steps = x.steps
    if not V.recorded:  # the backward pass reads every step's record
        steps = tl.where(_is_settled(z, norms_of(norms, x, at), span.keys, ramp, V), 0, steps)
    for t in range(steps):
        anchor, anchor_norm = anchored(z, q.dtype, V)
        step = anchor, anchor_norm, norms_of(norms, x, at), ramp
        mean, total, top = _mean(top, x, at, i, q, step, span, V, BN)
        z = stepped(z, mean, ramp, V)
        if V.recorded:
            _remember(record, t + 1, z, ramp.step_size * inverse(total), x, at, i, V)
    if V.sinks:
        z *= mass[:, None]
    store_rows(address(output, at.batch, at.head, i), live, z, V.value_size)
