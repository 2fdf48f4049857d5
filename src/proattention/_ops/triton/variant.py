"""What a kernel is compiled for. No length is part of that."""

import math
from dataclasses import dataclass, field
from functools import cache
from operator import index
from typing import Any

import torch
from torch import Tensor

from ..._settings import COEFFICIENTS_PER_HEAD
from ..call import Call, hiding_level
from .card import Card, card_of

SHORT_KEYS = 128
MAX_HEAD_SIZE = 256
MAX_DECODED_HEADS = 8  # in one tile; merging the splits of more would spill registers


@dataclass(frozen=True, eq=False)
class Variant:
    """Kernels read these fields as constants. Get one from `variant_of`, which never repeats."""

    kernel: str  # "short", "stream", "decode", or "training" for stream with its backward pass
    device: torch.device = field(repr=False)  # Triton's disk cache is keyed by the repr
    dtype: torch.dtype
    key_size: int
    value_size: int
    decoded_heads: int
    banded: bool
    windowed: bool  # the band has a first diagonal
    keep: bool
    keep_pairs: bool  # it differs between the rows of a tile
    bias_dtype: torch.dtype | None
    bias_pairs: bool
    sinks_dtype: torch.dtype | None
    softcap: bool
    damped: bool  # some step size is below 1
    exact: bool
    bias_gradient: bool

    card: Card = field(init=False, repr=False)
    recorded: bool = field(init=False)
    precise: bool = field(init=False)  # float64 distances, and no shortcut in the weights
    biased: bool = field(init=False)
    sinks: bool = field(init=False)
    key_width: int = field(init=False)
    value_width: int = field(init=False)
    alignment: int = field(init=False)
    hiding_level: float = field(init=False)
    unit: float = field(init=False)  # softmax weights are 2 ** (unit * score)

    def __post_init__(self) -> None:
        derived = {
            "card": card_of(self.device),
            "recorded": self.kernel == "training",
            "precise": self.dtype == torch.float32,
            "biased": self.bias_dtype is not None,
            "sinks": self.sinks_dtype is not None,
            "key_width": max(16, _power_of_two(self.key_size)),
            "value_width": max(16, _power_of_two(self.value_size)),
            "alignment": math.gcd(self.key_size, self.value_size, 8),
            "hiding_level": hiding_level(self.bias_dtype or self.dtype),
            # A bias such as -1e9 is added unscaled, so that every pass rounds the sum alike.
            "unit": 1.0 if self.bias_dtype is None else math.log2(math.e),
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)


variant_of = cache(Variant)


def features(
    call: Call, kernel: str, bias_gradient: bool = False, dtype: torch.dtype | None = None
) -> tuple[Any, ...]:
    """The arguments of `variant_of`. Under torch.compile they are constants."""
    query, keep, bias, decode = call.query, call.keep, call.bias, kernel == "decode"
    rows = 1 if decode else 2
    group = index(query.shape[1] // call.key.shape[1]) if decode else 1
    step_sizes = call.coefficients[COEFFICIENTS_PER_HEAD - 1 :: COEFFICIENTS_PER_HEAD]
    return (
        kernel,
        query.device,
        dtype or query.dtype,
        index(query.shape[3]),
        index(call.value.shape[3]),
        min(_power_of_two(group), MAX_DECODED_HEADS),
        not decode and not (call.first_diagonal is None and call.last_diagonal is None),
        not decode and call.first_diagonal is not None,
        keep is not None,
        keep is not None and _varies(keep, rows),
        None if bias is None else bias.dtype,
        bias is not None and _varies(bias, rows),
        None if call.sinks is None else call.sinks.dtype,
        call.softcap is not None,
        _decided(min(step_sizes) < 1),
        kernel == "training" and call.gradient == "exact",
        bias_gradient,
    )


def inference_kernels(call: Call, dtype: torch.dtype, any_length: bool = False) -> tuple[str, ...]:
    """The kernel for this call, or all those for calls like it with any number of keys."""
    if call.query.shape[2] == 1:
        return ("decode",)
    if dtype == torch.float32 or call.query.shape[3] > 128 or call.value.shape[3] > 128:
        return ("stream",)
    if any_length:
        return "short", "stream"
    return ("short",) if call.key.shape[2] <= SHORT_KEYS else ("stream",)


def _varies(mask: Tensor, dimension: int) -> bool:
    return _decided(mask.shape[dimension] != 1 and mask.stride(dimension) != 0)


def _decided(condition: bool) -> bool:
    """A branch makes torch.compile settle a symbolic condition, which `bool` does not."""
    return True if condition else False  # noqa: SIM210


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
