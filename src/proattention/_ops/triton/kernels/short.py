"""Prefill in half precision when all keys fit in one tile."""

import triton
import triton.language as tl

from .memory import (
    Aligned,
    Inputs,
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
from .scores import LOWEST, bounded, capped, exponential, key_share, masked
from .weights import anchored, half_square, load_ramp, squared_distances, stepped, weight_and_slope


@triton.jit
def short_kernel(
    x: Inputs, output: Aligned, V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
) -> None:
    """The softmax stays in registers and the values in shared memory, so both are taken once."""
    at, first = query_tile(x, BM)
    i, n = first + tl.arange(0, BM), tl.arange(0, BN)
    q, ramp = load_queries(x, at, i, V), load_ramp(x, at.head)
    k, v = load_keys(x, at, 0, x.keys, V, BN), load_values(x, at, 0, x.keys, V, BN)
    scores = masked(capped(product(q, tl.trans(k)), x, V), x, at, i[:, None], n[None, :], V)
    scores = bounded(scores, x, i[:, None], n[None, :], V)
    top = tl.maximum(tl.max(scores, 1), LOWEST)
    p = trim(exponential(scores - top[:, None], V), v.dtype)
    total, p, norms = tl.sum(p, 1), p.to(v.dtype), half_square(v, V)
    z = product(p, v) * inverse(total)[:, None]
    for _ in range(x.steps):
        anchor, anchor_norm = anchored(z, v.dtype, V)
        squares = squared_distances(anchor, anchor_norm, v, norms, V)
        weighted = p * weight_and_slope(squares, ramp, V)[0].to(v.dtype)
        sums = product(weighted, v)
        # A product with ones adds up the rounded weights without unpacking them.
        totals = product(weighted, tl.full((BN, 16), 1.0, tl.float32).to(v.dtype))
        z = stepped(z, sums * inverse(tl.max(totals, 1))[:, None], ramp, V)
    if V.sinks:
        z *= key_share(total, top, x, at.head, V)[:, None]
    store_rows(address(output, at.batch, at.head, i), i < x.queries, z, V.value_size)
