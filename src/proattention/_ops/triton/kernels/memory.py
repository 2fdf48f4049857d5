"""The kernels' arguments, and how tiles are read, written and multiplied."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

MAX_ROW_STRIDE = 2**31 // 128  # so that offsets within the tallest tile fit 32 bits


class Strided(NamedTuple):
    """A 4-D tensor and its first three strides. The last stride is 1."""

    data: Any
    batch: int
    head: int
    row: int


class Aligned(Strided):
    """The same, with rows that start on a multiple of `Variant.alignment` elements.

    They are less than `MAX_ROW_STRIDE` apart.
    """


class Inputs(NamedTuple):
    query: Aligned
    key: Aligned
    value: Aligned
    keep: Strided
    bias: Strided
    sinks: Any
    ramps: Any  # (heads, 5): see `weights.Ramp`
    heads: int
    group: int
    queries: int
    keys: int
    first_diagonal: int
    last_diagonal: int
    steps: int
    scale: float  # this and the cap are in `Variant.unit`
    softcap: float


class Place(NamedTuple):
    batch: tl.tensor
    head: tl.tensor
    key_head: tl.tensor


@triton.jit
def query_tile(x: Inputs, BM: tl.constexpr) -> tuple[Place, tl.tensor]:
    """This program's head and first query. The longest causal rows are started first."""
    tiles = tl.cdiv(x.queries, BM)
    batch, head = tl.program_id(0) // tiles // x.heads, tl.program_id(0) // tiles % x.heads
    return Place(batch, head, head // x.group), (tiles - 1 - tl.program_id(0) % tiles) * BM


@triton.jit
def address(t: Strided, batch: tl.tensor, head: tl.tensor, row: tl.tensor) -> tl.tensor:
    start = t.data + tl.cast(batch, tl.int64) * t.batch + tl.cast(head, tl.int64) * t.head
    return start + tl.cast(row, tl.int64) * t.row


@triton.jit
def load_rows(
    starts: tl.tensor, live: tl.tensor, SIZE: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """Rows of SIZE numbers, padded with zeros to WIDTH. `live` is None if all rows exist."""
    d = tl.arange(0, WIDTH)[None, :]
    if live is None:
        if SIZE == WIDTH:
            rows = tl.load(starts[:, None] + d)
        else:
            rows = tl.load(starts[:, None] + d, d < SIZE, 0.0)
    else:
        rows = tl.load(starts[:, None] + d, live[:, None] & (d < SIZE), 0.0)
    return rows


@triton.jit
def store_rows(starts: tl.tensor, live: tl.tensor, rows: tl.tensor, SIZE: tl.constexpr) -> None:
    d = tl.arange(0, rows.shape[1])[None, :]
    tl.store(starts[:, None] + d, rows, live[:, None] & (d < SIZE))


@triton.jit
def load_queries(x: Inputs, at: Place, i: tl.tensor, V: tl.constexpr) -> tl.tensor:
    starts = address(x.query, at.batch, at.head, i)
    return load_rows(starts, i < x.queries, V.key_size, V.key_width)


@triton.jit
def _load_tile(
    t: Aligned, at: Place, first: tl.tensor, stop: tl.tensor,
    BN: tl.constexpr, SIZE: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Inner loops pay for 64 bits once a tile; the rows within it are 32-bit offsets."""
    rows = tl.arange(0, BN)
    starts = address(t, at.batch, at.key_head, first) + rows * tl.cast(t.row, tl.int32)
    if stop is None:
        tile = load_rows(starts, None, SIZE, WIDTH)
    else:
        tile = load_rows(starts, rows < stop - first, SIZE, WIDTH)
    return tile


@triton.jit
def load_keys(
    x: Inputs, at: Place, first: tl.tensor, stop: tl.tensor, V: tl.constexpr, BN: tl.constexpr
) -> tl.tensor:
    """BN keys from `first`, and zeros from `stop` on. `stop` is None for a whole tile."""
    return _load_tile(x.key, at, first, stop, BN, V.key_size, V.key_width)


@triton.jit
def load_values(
    x: Inputs, at: Place, first: tl.tensor, stop: tl.tensor, V: tl.constexpr, BN: tl.constexpr
) -> tl.tensor:
    return _load_tile(x.value, at, first, stop, BN, V.value_size, V.value_width)


@triton.jit
def product(a: tl.tensor, b: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    """`a @ b + total` in float32. Triton's default would cut float32 factors to 10 bits."""
    if b.dtype == tl.float32:
        total = tl.dot(a, b, total, input_precision="tf32x3")
    else:
        total = tl.dot(a.to(b.dtype), b, total)
    return total


@triton.jit
def trim(a: tl.tensor, dtype: tl.constexpr, NEAREST: tl.constexpr = True) -> tl.tensor:
    """Cut float32 to dtype's mantissa, so that a sum and a product see the same numbers.

    Integer operations, because a cast there and back competes with exp2 and rsqrt.
    """
    if dtype != tl.float32:
        ULP: tl.constexpr = 1 << 16 if dtype == tl.bfloat16 else 1 << 13
        bits = a.to(tl.int32, bitcast=True)
        if NEAREST:
            bits += ULP // 2
        a = (bits & -ULP).to(tl.float32, bitcast=True)
    return a


@triton.jit
def inverse(total: tl.tensor) -> tl.tensor:
    """A factor that normalises a row, and leaves an empty one at 0."""
    return tl.where(total > 0, 1 / tl.maximum(total, 1e-30), 0.0)
