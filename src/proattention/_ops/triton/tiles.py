"""Tile sizes, by kernel and card. No autotuning: it would compile and time many binaries."""

from functools import cache
from typing import NamedTuple

from .card import H100
from .variant import SHORT_KEYS, Variant


class Tiles(NamedTuple):
    queries: int
    keys: int
    warps: int = 4
    stages: int = 3  # of loads in flight; lowered further if shared memory runs out
    registers: int | None = None


@cache
def tiles_for(kernel: str, variant: Variant) -> Tiles:
    width = max(variant.key_width, variant.value_width)
    if kernel == "norms_kernel":
        return Tiles(0, 0)
    if kernel == "short_kernel":
        return Tiles(64, SHORT_KEYS)
    if kernel == "decode_kernel":
        return _decode_tiles(variant, width)
    if variant.precise:
        return _float32_tiles(kernel, width)
    if kernel == "stream_kernel":
        return _stream_tiles(variant, width)
    return _backward_tiles(kernel == "query_gradient_kernel", variant, width)


def _float32_tiles(kernel: str, width: int) -> Tiles:
    """Small, since each factor is held three times: in float64, and split in two for TF32."""
    if width <= 64:
        return Tiles(32, 32, stages=1)
    if width <= 128 or kernel == "stream_kernel":
        return Tiles(16, 16, stages=1)
    return Tiles(8, 16, stages=1) if kernel == "query_gradient_kernel" else Tiles(16, 8, stages=1)


def _decode_tiles(variant: Variant, width: int) -> Tiles:
    """Decoding waits on memory, so the tiles in flight fill what shared memory there is."""
    keys = 16 if variant.precise else 64
    if width <= 128:
        keys *= 2
    if width >= 128 and not variant.precise and variant.card.shared_memory < 150 * 1024:
        keys //= 2
    return Tiles(variant.decoded_heads, keys)


def _stream_tiles(variant: Variant, width: int) -> Tiles:
    heavy = variant.keep_pairs or variant.bias_pairs or variant.softcap or variant.damped
    if width > 128:
        return Tiles(64, 32, warps=8, stages=2 if _is_roomy(variant) else 1)
    if width > 64 and not _is_roomy(variant):
        # With fewer rows than columns, Triton would pass the weights through shared memory.
        return Tiles(128, 32, warps=8, stages=2)
    if heavy:
        return Tiles(64, 32)
    # 168 registers fit three programs on a multiprocessor.
    return Tiles(64, 64, registers=168 if width <= 64 and _is_roomy(variant) else None)


def _backward_tiles(over_queries: bool, variant: Variant, width: int) -> Tiles:
    """Wide heads get smaller tiles, which spill fewer registers."""
    if width > 128:
        return Tiles(32, 32, warps=8, stages=1)
    if width > 64 and not _is_roomy(variant):
        return Tiles(32, 32, stages=2 if over_queries else 1)
    return Tiles(64, 32) if over_queries else Tiles(32 if width <= 64 else 16, 64, stages=1)


def _is_roomy(variant: Variant) -> bool:
    return variant.card.shared_memory >= H100.shared_memory
