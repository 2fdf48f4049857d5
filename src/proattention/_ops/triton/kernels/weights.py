"""From values and a centre to the penalty's weights.

Distances are measured in units of sqrt(2). Their squares are then |z|^2 / 2 + |v|^2 / 2 - z.v:
one matrix product, with no doubling of z that could overflow float16.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from ...._penalties import EPS
from .memory import Inputs, Place, trim

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
SMOOTHING = tl.constexpr(EPS / math.sqrt(2))
NORM_TILE = tl.constexpr(64)


class Ramp(NamedTuple):
    """One head's weights, `floor + height * saturate(gain / r + offset)`, and its step size."""

    gain: tl.tensor
    offset: tl.tensor
    height: tl.tensor
    floor: tl.tensor
    step_size: tl.tensor


@triton.jit
def load_ramp(x: Inputs, head: tl.tensor) -> Ramp:
    row = x.ramps + 5 * head
    return Ramp(
        tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)
    )


@triton.jit
def half_square(rows: tl.tensor, V: tl.constexpr) -> tl.tensor:
    rows = rows.to(tl.float64 if V.precise else tl.float32)
    return 0.5 * tl.sum(rows * rows, 1)


@triton.jit
def norms_of(norms: tl.tensor, x: Inputs, at: Place) -> tl.tensor:
    """Where this head's |v|^2 / 2 start. They fill whole tiles, so loads need no mask."""
    index = at.batch.to(tl.int64) * (x.heads // x.group) + at.key_head
    return norms + index * tl.cdiv(x.keys, NORM_TILE) * NORM_TILE


@triton.jit
def anchored(z: tl.tensor, dtype: tl.constexpr, V: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """-z as the tensor cores take it, and its norm, which must be that of the rounded z."""
    z = trim(z, dtype)
    norm = half_square(z, V)
    if not V.precise:
        norm += SMOOTHING * SMOOTHING
    return (-z).to(dtype), norm


@triton.jit
def squared_distances(
    a: tl.tensor, a_norm: tl.tensor, b: tl.tensor, b_norm: tl.tensor, V: tl.constexpr
) -> tl.tensor:
    """Between values and anchors, in either order. Half precision includes the smoothing."""
    norms = a_norm[:, None] + b_norm[None, :]
    if V.precise:
        # The sum cancels just where 1/r is steepest. Below this share of the norms it is noise.
        a, b = a.to(tl.float64), tl.trans(b.to(tl.float64))
        squares = tl.dot(a, b, norms, input_precision="ieee", out_dtype=tl.float64).to(tl.float32)
        noise = (a_norm * 5e-15).to(tl.float32)[:, None] + (b_norm * 5e-15).to(tl.float32)[None, :]
        squares = tl.where(squares < noise + 1e-24, 0.0, squares)
    else:
        squares = tl.dot(a, tl.trans(b), norms)
    return squares


@triton.jit
def _rsqrt(a: tl.tensor) -> tl.tensor:
    if INTERPRETED:
        root = tl.rsqrt(tl.abs(a))
    else:  # written in PTX, the abs is a free operand modifier
        root = tl.inline_asm_elementwise(
            "abs.f32 $0, $1; rsqrt.approx.ftz.f32 $0, $0;", "=f,f", [a], tl.float32, True, 1
        )
    return root


@triton.jit
def _saturate(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    """a b + c, held to [0, 1]. NaN, from a hidden value whose norm overflows, gives 0."""
    if INTERPRETED:
        level = tl.where(a * b + c > 0, tl.minimum(a * b + c, 1.0), 0.0)
    else:
        level = tl.inline_asm_elementwise(
            "fma.rn.sat.f32 $0, $1, $2, $3;", "=f,f,f,f", [a, b, c], tl.float32, True, 1
        )
    return level


@triton.jit
def weight_and_slope(
    squares: tl.tensor, ramp: Ramp, V: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """w, and its derivative by the square. The compiler drops the latter where it is unused.

    In half precision, with u = rsqrt(d^2 + eps^2), 1 / (d + eps) is taken as u - eps u^2 +
    eps^2 u^3: one special function instead of two. That moves r by at most 0.28 eps.
    """
    if V.precise:
        distance = tl.sqrt(squares)
        u = 1 / (distance + SMOOTHING)
        level = _saturate(u, ramp.gain, ramp.offset)
        rate = tl.where(squares > 0, u * u / distance, 0.0)
    else:
        u, first = _rsqrt(squares), ramp.gain * SMOOTHING
        level = _saturate(u, (u * (first * SMOOTHING) - first) * u + ramp.gain, ramp.offset)
        rate = ((u * (3 * SMOOTHING * SMOOTHING) - 2 * SMOOTHING) * u + 1) * u * u * u
    slope = tl.where((level > 0) & (level < 1), rate * (-0.5 * ramp.height * ramp.gain), 0.0)
    return level * ramp.height + ramp.floor, slope


@triton.jit
def stepped(z: tl.tensor, mean: tl.tensor, ramp: Ramp, V: tl.constexpr) -> tl.tensor:
    """The next centre. Full steps free the registers that would hold the last one."""
    if V.damped:
        mean = (1 - ramp.step_size) * z + ramp.step_size * mean
    return mean
