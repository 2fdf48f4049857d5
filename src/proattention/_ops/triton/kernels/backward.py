"""The backward pass, in two kernels.

Let g be the gradient of the centre after a step, z the centre before it and m the step's mean.
With softmax weights p, c = step size * p / sum(p w) and e = g.(v - m), the step contributes

    dscore += c w e        dv += c w g + h (v - z)        dz = (1 - step size) g + sum h (z - v)

where h = c e dw/d(square), which is 0 unless the gradient is exact. The starting mean is the case
w = 1. The first kernel walks the steps backwards for dq, and leaves a trail of each step's g, g.m
and z. From that, the second gets dk, dv and the bias's gradient in a single pass.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .memory import (
    Aligned,
    Inputs,
    Place,
    Strided,
    address,
    load_keys,
    load_queries,
    load_rows,
    load_values,
    product,
    query_tile,
    store_rows,
    trim,
)
from .ranges import extent, leap, narrowed, visible_keys
from .scores import LOG2E, bounded, capped, exponential, masked, through_cap
from .stream import FACTORS, MASS, TOP, Record
from .weights import anchored, half_square, load_ramp, norms_of, squared_distances, weight_and_slope


class Trail(NamedTuple):
    grads: Aligned  # g, shaped like `Record.centres`
    anchors: Aligned  # -z, likewise
    anchor_norms: Strided  # (batch, heads, steps + 1, queries)
    projections: Strided  # g.m, likewise, and a further row for the sink's gradient


@triton.jit
def _step_rows(t: Aligned, record: Record, step: tl.tensor, at: Place, i: tl.tensor) -> tl.tensor:
    return address(t, at.batch, at.head * (record.steps + 1) + step, i)


@triton.jit
def _load_step(
    t: Aligned, record: Record, step: tl.tensor, x: Inputs, at: Place, i: tl.tensor,
    V: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return load_rows(_step_rows(t, record, step, at, i), i < x.queries, V.value_size, V.value_width)


@triton.jit
def _load_scalars(t: Strided, row: tl.tensor, x: Inputs, at: Place, i: tl.tensor) -> tl.tensor:
    return tl.load(address(t, at.batch, at.head, row) + i, i < x.queries, 0.0)


@triton.jit
def _load_top(record: Record, x: Inputs, at: Place, i: tl.tensor) -> tl.tensor:
    """Infinite past the last query, which gives those rows no weight."""
    return tl.load(address(record.scalars, at.batch, at.head, TOP) + i, i < x.queries, float("inf"))


@triton.jit
def _query_sweep(
    dq: tl.tensor, g: tl.tensor, projection: tl.tensor, t: tl.tensor, step: tl.tuple,
    tile: tl.tuple, record: Record, x: Inputs, at: Place, V: tl.constexpr, BN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Add one step's part of dq, and give sum h (z - v). `step` is None for the starting mean."""
    q, i, keys = tile
    top, factor = _load_top(record, x, at, i), _load_scalars(record.scalars, t + FACTORS, x, at, i)
    pulled, pull = tl.full(g.shape, 0, tl.float32), tl.full(top.shape, 0, tl.float32)
    if step is not None:
        anchor, anchor_norm, norms, ramp = step
    skipped = 0
    for j in range(0, extent(keys, keys.start, keys.stop, V), BN):
        skipped += leap(keys, keys.start + j + skipped, V)
        first = tl.multiple_of(keys.start + j + skipped, BN)
        n = first + tl.arange(0, BN)
        k, v = load_keys(x, at, first, x.keys, V, BN), load_values(x, at, first, x.keys, V, BN)
        raw = capped(product(q, tl.trans(k)), x, V)
        scores = masked(raw, x, at, i[:, None], n[None, :], V)
        scores = bounded(scores, x, i[:, None], n[None, :], V)
        c = exponential(scores - top[:, None], V) * factor[:, None]
        dscores = c * (product(g, tl.trans(v)) - projection[:, None])
        if step is not None:
            squares = squared_distances(anchor, anchor_norm, v, tl.load(norms + n), V)
            weight, slope = weight_and_slope(squares, ramp, V)
            if V.exact:
                h = trim(dscores * slope, v.dtype)
                pulled, pull = product(h, v, pulled), pull + tl.sum(h, 1)
            dscores *= weight
        dq = product(through_cap(dscores, raw, x, V), k, dq)
    if step is not None:
        pulled = -anchor.to(tl.float32) * pull[:, None] - pulled
    return dq, pulled


@triton.jit
def _leave(
    trail: Trail, record: Record, t: tl.tensor, g: tl.tensor, projection: tl.tensor, x: Inputs,
    at: Place, i: tl.tensor, V: tl.constexpr,
) -> None:  # fmt: skip
    store_rows(_step_rows(trail.grads, record, t, at, i), i < x.queries, g, V.value_size)
    tl.store(address(trail.projections, at.batch, at.head, t) + i, projection, i < x.queries)


@triton.jit
def query_gradient_kernel(
    x: Inputs, norms: tl.tensor, record: Record, trail: Trail, grad: Aligned, grad_query: Aligned,
    V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    at, first = query_tile(x, BM)
    keys = visible_keys(x, at, first, V, BM, BN)
    i, ramp = first + tl.arange(0, BM), load_ramp(x, at.head)
    tile, live = (load_queries(x, at, i, V), i, keys), i < x.queries
    g = load_rows(address(grad, at.batch, at.head, i), live, V.value_size, V.value_width)
    if V.sinks:  # the output is mass * z, and the mass is a sigmoid of the log-sum of the scores
        mass = _load_scalars(record.scalars, MASS, x, at, i)
        scaled = g.to(tl.float32) * mass[:, None]
        last = _load_step(record.centres, record, record.steps, x, at, i, V)
        dsink, g = (mass - 1) * tl.sum(scaled * last, 1), scaled.to(g.dtype)
        tl.store(address(trail.projections, at.batch, at.head, record.steps + 1) + i, dsink, live)
    dq = tl.full((BM, V.key_width), 0, tl.float32)
    for done in range(record.steps):
        t = record.steps - done
        z = _load_step(record.centres, record, t - 1, x, at, i, V)
        mean = _load_step(record.centres, record, t, x, at, i, V)
        if V.damped:
            mean = (mean - (1 - ramp.step_size) * z) / tl.maximum(ramp.step_size, 1e-20)
        projection = tl.sum(g.to(tl.float32) * mean, 1)
        anchor, anchor_norm = anchored(z, g.dtype, V)
        _leave(trail, record, t, g, projection, x, at, i, V)
        store_rows(_step_rows(trail.anchors, record, t, at, i), live, anchor, V.value_size)
        tl.store(address(trail.anchor_norms, at.batch, at.head, t) + i, anchor_norm, live)
        step = anchor, anchor_norm, norms_of(norms, x, at), ramp
        dq, dz = _query_sweep(dq, g, projection, t, step, tile, record, x, at, V, BN)
        if V.damped:
            dz += (1 - ramp.step_size) * g.to(tl.float32)
        g = dz.to(g.dtype)
    projection = tl.sum(g.to(tl.float32) * _load_step(record.centres, record, 0, x, at, i, V), 1)
    if V.sinks:
        projection += dsink
    _leave(trail, record, 0, g, projection, x, at, i, V)
    dq = _query_sweep(dq, g, projection, 0, None, tile, record, x, at, V, BN)[0]
    dq *= x.scale * (V.unit / LOG2E)
    store_rows(address(grad_query, at.batch, at.head, i), live, dq, V.key_size)


@triton.jit
def _all_steps(
    dv: tl.tensor, pull: tl.tensor, p: tl.tensor, v: tl.tensor, norms: tl.tensor, record: Record,
    trail: Trail, x: Inputs, at: Place, i: tl.tensor, V: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Every step's part of dv, of sum h and of the scores' gradient, for a (key, query) tile."""
    g, ramp = _load_step(trail.grads, record, 0, x, at, i, V), load_ramp(x, at.head)
    c = p * _load_scalars(record.scalars, FACTORS, x, at, i)[None, :]
    dscores = c * (product(v, tl.trans(g)) - _load_scalars(trail.projections, 0, x, at, i)[None, :])
    dv = product(c, g, dv)
    for t in range(1, record.steps + 1):
        g = _load_step(trail.grads, record, t, x, at, i, V)
        anchor = _load_step(trail.anchors, record, t, x, at, i, V)
        anchor_norm = _load_scalars(trail.anchor_norms, t, x, at, i)
        c = p * _load_scalars(record.scalars, t + FACTORS, x, at, i)[None, :]
        e = product(v, tl.trans(g)) - _load_scalars(trail.projections, t, x, at, i)[None, :]
        squares = squared_distances(v, norms, anchor, anchor_norm, V)
        weight, slope = weight_and_slope(squares, ramp, V)
        if V.exact:
            h = trim(c * e * slope, v.dtype)
            dv, pull = product(h, anchor, dv), pull + tl.sum(h, 1)
        dv, dscores = product(c * weight, g, dv), dscores + c * weight * e
    return dv, pull, dscores


@triton.jit
def key_gradient_kernel(
    x: Inputs, record: Record, trail: Trail, grad_key: Aligned, grad_value: Aligned,
    grad_bias: Strided, V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each tile of keys, which visits every query head that reads them."""
    tiles, key_heads = tl.cdiv(x.keys, BN), x.heads // x.group
    batch, key_head = tl.program_id(0) // tiles // key_heads, tl.program_id(0) // tiles % key_heads
    first = tl.program_id(0) % tiles * BN
    n, own = first + tl.arange(0, BN), Place(batch, key_head * x.group, key_head)
    k, v = load_keys(x, own, first, x.keys, V, BN), load_values(x, own, first, x.keys, V, BN)
    dk, dv = tl.full(k.shape, 0, tl.float32), tl.full(v.shape, 0, tl.float32)
    norms, pull = half_square(v, V), tl.full((BN,), 0, tl.float32)
    for member in range(x.group):
        at = Place(batch, own.head + member, key_head)
        start = tl.maximum(first - x.last_diagonal, 0)
        stop = tl.minimum(tl.minimum(first + BN, x.keys) - x.first_diagonal, x.queries)
        rows, skipped = narrowed(start, stop, start, x, at, n[:, None], V, BM, False), 0
        for j in range(0, extent(rows, rows.start, rows.stop, V), BM):
            skipped += leap(rows, rows.start + j + skipped, V)
            i = rows.start + j + skipped + tl.arange(0, BM)
            q = load_queries(x, at, i, V)
            raw = capped(product(k, tl.trans(q)), x, V)
            scores = masked(raw, x, at, i[None, :], n[:, None], V)
            scores = bounded(scores, x, i[None, :], n[:, None], V)
            p = exponential(scores - _load_top(record, x, at, i)[None, :], V)
            dv, pull, dscores = _all_steps(dv, pull, p, v, norms, record, trail, x, at, i, V)
            if V.bias_gradient:
                targets = address(grad_bias, batch, at.head, i[None, :]) + n[:, None]
                live = (i[None, :] < x.queries) & (n[:, None] < x.keys)
                tl.atomic_add(targets, dscores, live, sem="relaxed")
            dk = product(through_cap(dscores, raw, x, V), q, dk)
    dk, dv = dk * (x.scale * (V.unit / LOG2E)), dv + pull[:, None] * v.to(tl.float32)
    store_rows(address(grad_key, batch, key_head, n), n < x.keys, dk, V.key_size)
    store_rows(address(grad_value, batch, key_head, n), n < x.keys, dv, V.value_size)
