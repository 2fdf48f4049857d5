"""From query-key products to softmax weights.

Where `i` and `n` are 2-D, they broadcast to the tile in either orientation.
"""

import math

import triton
import triton.language as tl

from .memory import Inputs, Place, Strided, address

LOG2E = tl.constexpr(math.log2(math.e))
LOWEST = tl.constexpr(-3e38)  # a finite start for the row maximum, so empty rows give 0, not NaN


@triton.jit
def exponential(scores: tl.tensor, V: tl.constexpr) -> tl.tensor:
    return tl.exp2(scores * V.unit)


@triton.jit
def _tanh(a: tl.tensor) -> tl.tensor:
    """The closed form cancels near 0, where a large cap puts most scores; there, the series."""
    square = a * a
    series = ((square * (62 / 2835) - 17 / 315) * square + 2 / 15) * square - 1 / 3
    closed = 1 - 2 / (1 + tl.exp2(a * (2 * LOG2E)))
    return tl.where(square < 0.09, a + a * square * series, closed)


@triton.jit
def capped(products: tl.tensor, x: Inputs, V: tl.constexpr) -> tl.tensor:
    if V.softcap:
        scores = x.softcap * _tanh(products * (x.scale / x.softcap))
    else:
        scores = products * x.scale
    return scores


@triton.jit
def through_cap(grad: tl.tensor, scores: tl.tensor, x: Inputs, V: tl.constexpr) -> tl.tensor:
    """The gradient of the scores before the cap, from that after it."""
    if V.softcap:
        tanh = scores * (1 / x.softcap)
        grad *= 1 - tanh * tanh
    return grad


@triton.jit
def _load_mask(
    mask: Strided, x: Inputs, at: Place, i: tl.tensor, n: tl.tensor,
    PAIRS: tl.constexpr, WHOLE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Rows past the last query repeat it, which saves a test on each load."""
    row = address(mask, at.batch, at.head, tl.minimum(i, x.queries - 1) if PAIRS else 0)
    return tl.load(row + n) if WHOLE else tl.load(row + n, n < x.keys, 0)


@triton.jit
def masked(
    scores: tl.tensor, x: Inputs, at: Place, i: tl.tensor, n: tl.tensor,
    V: tl.constexpr, WHOLE: tl.constexpr = False,
) -> tl.tensor:  # fmt: skip
    """Add the bias, and set what it or `keep` hides to -inf. In a WHOLE tile all keys exist."""
    if V.biased:
        bias = _load_mask(x.bias, x, at, i, n, V.bias_pairs, WHOLE).to(tl.float32)
        scores = tl.where(bias <= V.hiding_level, -float("inf"), scores + bias)
    if V.keep:
        keep = _load_mask(x.keep, x, at, i, n, V.keep_pairs, WHOLE)
        scores = tl.where(keep != 0, scores, -float("inf"))
    return scores


@triton.jit
def bounded(scores: tl.tensor, x: Inputs, i: tl.tensor, n: tl.tensor, V: tl.constexpr) -> tl.tensor:
    """Hide what lies outside the band or past the last key."""
    inside = n <= tl.minimum(i + x.last_diagonal, x.keys - 1) if V.banded else n < x.keys
    if V.windowed:
        inside &= n >= i + x.first_diagonal
    return tl.where(inside, scores, -float("inf"))


@triton.jit
def key_share(
    total: tl.tensor, top: tl.tensor, x: Inputs, head: tl.tensor, V: tl.constexpr
) -> tl.tensor:
    """The part of each row's softmax that the sink leaves to the keys."""
    sink = tl.load(x.sinks + head).to(tl.float32) * (LOG2E / V.unit)
    return tl.where(total > 0, total / (total + exponential(sink - top, V)), 0.0)
