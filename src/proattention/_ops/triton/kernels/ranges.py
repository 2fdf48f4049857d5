"""Which tiles hold a visible score.

The masks are scanned once, beforehand. A loop then knows its length, and steps over hidden tiles by
arithmetic alone. With no branch in it, its loads can run ahead.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from .memory import Inputs, Place
from .scores import masked

BLOCKS = tl.constexpr(30)  # each has a bit of an int32
_END = tl.constexpr(1 << BLOCKS.value)


class Range(NamedTuple):
    """Keys or queries. From `origin` on they are cut into blocks of whole tiles."""

    start: tl.tensor
    stop: tl.tensor
    origin: tl.tensor
    block: tl.tensor  # its length
    visible: tl.tensor  # a bit for each block, and one more that ends a search


@triton.jit
def narrowed(
    start: tl.tensor, stop: tl.tensor, origin: tl.tensor, x: Inputs, at: Place, fixed: tl.tensor,
    V: tl.constexpr, TILE: tl.constexpr, OVER_KEYS: tl.constexpr,
) -> Range:  # fmt: skip
    """The keys (or queries) that the masks show to `fixed`, from a whole tile past `origin`."""
    stop = tl.maximum(start, stop)
    block, visible = tl.maximum(tl.cdiv(stop - origin, BLOCKS * TILE), 1) * TILE, -1
    if V.keep or V.biased:
        PAIRS: tl.constexpr = V.keep_pairs or V.bias_pairs
        ROWS: tl.constexpr = fixed.shape[0] if PAIRS or not OVER_KEYS else 1
        WIDTH: tl.constexpr = 512 if ROWS == 1 else 32
        zeros = tl.full((ROWS, WIDTH), 0, tl.int32)
        first, last, bits = zeros + stop, zeros + start, zeros
        for j in tl.range(start, stop, WIDTH, num_stages=1):
            moving = j + tl.arange(0, WIDTH)[None, :]
            if OVER_KEYS:
                i, n = fixed, moving
            else:
                i, n = moving, fixed
            scores = masked(zeros.to(tl.float32), x, at, i, n, V)
            seen = ~(scores == -float("inf")) & (moving < stop) & (n < x.keys)
            first = tl.minimum(first, tl.where(seen, moving, stop))
            last = tl.where(seen, moving + 1, last)
            bits |= seen.to(tl.int32) << tl.minimum((moving - origin) // block, BLOCKS)
        start, stop = tl.min(tl.min(first, 1), 0), tl.max(tl.max(last, 1), 0)
        visible = tl.reduce_or(tl.reduce_or(bits, 1), 0) | _END
    on_tile = origin + (start - origin) // TILE * TILE
    start, stop = tl.where(start < stop, on_tile, 0), tl.where(start < stop, stop, 0)
    return Range(start, stop, origin, block, visible)


@triton.jit
def visible_keys(
    x: Inputs, at: Place, first: tl.tensor, V: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
) -> Range:
    """The keys that the BM queries from `first` may see. They start on a multiple of BN."""
    start = tl.maximum(first + x.first_diagonal, 0)
    stop = tl.minimum(tl.minimum(first + BM, x.queries) + x.last_diagonal, x.keys)
    i = first + tl.arange(0, BM)[:, None]
    return narrowed(start, stop, start // BN * BN, x, at, i, V, BN, True)


@triton.jit
def extent(r: Range, start: tl.tensor, stop: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """How many positions from `start` to `stop` lie in visible blocks."""
    length = stop - start
    if V.keep or V.biased:
        index = tl.arange(0, 32)
        edge = r.origin + index * r.block
        shared = tl.maximum(tl.minimum(edge + r.block, stop) - tl.maximum(edge, start), 0)
        length = tl.sum(shared * (r.visible >> index & 1), 0)
    return length


@triton.jit
def leap(r: Range, position: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """How far ahead the nearest visible block is: 0 inside one."""
    distance = 0
    if V.keep or V.biased:
        index = tl.minimum(tl.maximum(position - r.origin, 0) // r.block, BLOCKS)
        ahead = r.visible >> index
        # The lowest set bit is a power of two, whose exponent counts the hidden blocks.
        hidden = ((ahead & -ahead).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
        distance = tl.maximum(r.origin + (index + hidden) * r.block - position, 0)
    return distance
