"""The checked settings of one attention layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from types import FunctionType
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from ._penalties import (
    MCP,
    FunctionPenalty,
    Penalty,
    PerHead,
    WeightFunction,
    bounded,
    by_head,
    named_penalty,
    per_head,
    positive,
)
from ._support.checks import check_choice
from ._support.errors import InputError
from ._support.kinds import GRADIENTS as GRADIENTS
from ._support.kinds import Gradient as Gradient

Backend = Literal["auto", "reference", "tiled", "native", "triton"]
PenaltyLike = Penalty | str | WeightFunction | Sequence[Penalty | str]
Adjustment = float | tuple[float, ...] | Tensor

BACKENDS = get_args(Backend)
DEFAULT_PENALTY = MCP()
MAX_STEPS = 1000
COEFFICIENTS_PER_HEAD = 5
NEUTRAL = {"temperature": 1.0, "output_gain": 1.0, "damping": 0.0}


class Adjustments(NamedTuple):
    """The settings that act around the robust mean. None where one would change nothing."""

    temperature: Adjustment | None = None
    output_gain: Adjustment | None = None
    damping: Adjustment | None = None

    @property
    def active(self) -> bool:
        return not (self.temperature is None and self.output_gain is None and self.damping is None)


@dataclass(frozen=True)
class Settings:
    """What `attention` does beyond plain attention. Bad values raise on construction."""

    penalty: PenaltyLike = "mcp"  # by name: torch 2.11 cannot compile an object as a default here
    steps: int = 3
    step_size: PerHead = 1.0
    gradient: Gradient = "exact"
    backend: Backend = "auto"
    temperature: PerHead = 1.0
    output_gain: PerHead = 1.0
    damping: PerHead = 0.0
    # What the kernels read: gain, shift, low, high and step size, once or once for each head.
    coefficients: tuple[float, ...] = field(init=False, repr=False, compare=False)
    adjustments: Adjustments = field(init=False, repr=False, compare=False)
    heads: int = field(init=False, repr=False, compare=False)  # 1 if all heads share every setting

    def __post_init__(self) -> None:
        steps = self.steps
        if (
            isinstance(steps, bool)
            or not isinstance(steps, Integral)
            or not 0 <= steps <= MAX_STEPS
        ):
            raise InputError(f"steps must be a whole number from 0 to {MAX_STEPS}; got {steps!r}")
        check_choice("gradient", self.gradient, GRADIENTS)
        check_choice("backend", self.backend, BACKENDS)
        penalty, step_size = _penalties(self.penalty), _step_sizes(self.step_size)
        clamps = (
            [p._clamps()[0] for p in penalty] if isinstance(penalty, tuple) else penalty._clamps()
        )
        rows = by_head(penalty=clamps, step_size=step_size)
        object.__setattr__(self, "penalty", penalty)
        object.__setattr__(self, "steps", int(steps))
        object.__setattr__(self, "step_size", step_size)
        object.__setattr__(self, "coefficients", tuple(x for c, size in rows for x in (*c, size)))
        self._check_adjustments(rows)

    def _check_adjustments(self, rows: list[tuple[object, ...]]) -> None:
        checked = {
            "temperature": positive("temperature", self.temperature),
            "output_gain": bounded("output_gain", self.output_gain, 0),
            "damping": bounded("damping", self.damping),
        }
        listed = {name: each for name, each in checked.items() if isinstance(each, tuple)}
        object.__setattr__(self, "heads", len(by_head(**{"penalty or step_size": rows}, **listed)))
        for name, numbers in checked.items():
            object.__setattr__(self, name, numbers)
        active = [_simplest(numbers, NEUTRAL[name]) for name, numbers in checked.items()]
        object.__setattr__(self, "adjustments", Adjustments(*active))

    @property
    def function(self) -> WeightFunction | None:
        """The user's own weight function, which takes the place of gain and shift."""
        return self.penalty.weight if isinstance(self.penalty, FunctionPenalty) else None

    def check_heads(self, heads: int) -> None:
        """Raise unless these settings fit a layer with this many query heads."""
        check_head_count(self.heads, heads)


def check_head_count(given: int, heads: int) -> None:
    if given != 1 and given != heads:
        raise InputError(f"the settings are for {given} heads, but the attention has {heads}")


_cached_settings = lru_cache(maxsize=128)(Settings)


def settings_for(
    penalty: PenaltyLike, steps: int, step_size: PerHead, gradient: Gradient, backend: Backend,
    temperature: PerHead, output_gain: PerHead, damping: PerHead,
) -> Settings:  # fmt: skip
    """`Settings`, remembered: checking them anew costs a good part of a decoding step."""
    simple = isinstance(penalty, (Penalty, str, FunctionType)) and isinstance(step_size, float)
    simple = simple and type(steps) is int and gradient in GRADIENTS and backend in BACKENDS
    simple = simple and type(temperature) is type(output_gain) is type(damping) is float
    make = _cached_settings if simple and not torch.compiler.is_compiling() else Settings
    return make(penalty, steps, step_size, gradient, backend, temperature, output_gain, damping)


def _simplest(numbers: float | tuple[float, ...], neutral: float) -> Adjustment | None:
    each = numbers if isinstance(numbers, tuple) else (numbers,)
    if min(each) != max(each):
        return each
    return None if each[0] == neutral else each[0]


def _penalty(given: object) -> Penalty:
    if isinstance(given, Penalty):
        return given
    if isinstance(given, str):
        return named_penalty(given)
    if callable(given) and not isinstance(given, type):
        return FunctionPenalty(given)
    raise InputError(
        f"penalty must be a name such as 'mcp', an object such as MCP(gamma=4), a function "
        f"w(r), or a list with one per head; got {given!r}"
    )


def _penalties(given: PenaltyLike) -> Penalty | tuple[Penalty, ...]:
    if not isinstance(given, (list, tuple)) or not given:
        return _penalty(given)
    penalties = tuple(_penalty(each) for each in given)
    if any(isinstance(each, FunctionPenalty) for each in penalties):
        raise InputError("a function is the penalty of every head; do not put it in a list")
    if any(len(each._clamps()) > 1 for each in penalties):
        raise InputError("in a list of one penalty per head, each parameter must be one number")
    return penalties


def _step_sizes(given: PerHead) -> float | tuple[float, ...]:
    checked = per_head("step_size", given)
    sizes = checked if isinstance(checked, tuple) else (checked,)
    # 0 leaves one head plain. In every head it would look like a defence and be none.
    if min(sizes) < 0 or not 0 < max(sizes) <= 1:
        raise InputError(
            f"step_size must be above 0 and at most 1 (single heads may have 0); got {given!r}"
        )
    return checked
