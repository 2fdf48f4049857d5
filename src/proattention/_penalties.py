"""Penalties. Each of the paper's four is the weight `clamp(gain / r - shift, low, high)`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import torch
from numpy import generic, ndarray
from torch import Tensor

from ._support.errors import InputError

EPS = 0.01  # added to every distance, and the least weight that MCP and Huber-MCP give
_LEAST, _MOST = 1e-6, 1e12  # thresholds whose weights and products stay within float32

PerHead = float | Sequence[float]
WeightFunction = Callable[[Tensor], Tensor]


class Clamp(NamedTuple):
    """One head's weight function."""

    gain: float
    shift: float
    low: float
    high: float


def _is_finite(number: Any) -> bool:
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    return is_number and abs(number) < 1e300  # unlike math.isfinite, safe for a huge int


def per_head(name: str, given: Any) -> float | tuple[float, ...]:
    """One finite number, or one for each head, in a form that hashes and saves as JSON."""
    if isinstance(given, (Tensor, ndarray, generic)):
        given = given.tolist()
    several = isinstance(given, (list, tuple, range)) and len(given) > 0
    for number in given if several else (given,):
        if not _is_finite(number):
            raise InputError(f"{name} must be a finite number, or one per head; got {given!r}")
    return tuple(float(number) for number in given) if several else float(given)


def by_head(**settings: Any) -> list[tuple[Any, ...]]:
    """Line settings up as a row per head, or a single row if every head shares them."""
    columns = [x if isinstance(x, (list, tuple)) else (x,) for x in settings.values()]
    heads = max(len(column) for column in columns)
    if any(len(column) not in (1, heads) for column in columns):
        counts = ", ".join(
            f"{len(c)} for {name}" for name, c in zip(settings, columns, strict=True)
        )
        raise InputError(f"per-head settings disagree on the number of heads: {counts}")
    return [tuple(column[head % len(column)] for column in columns) for head in range(heads)]


def bounded(name: str, given: PerHead, least: float = -_MOST) -> float | tuple[float, ...]:
    """`per_head`, from `least` up to what float32 can work with."""
    checked = per_head(name, given)
    numbers = checked if isinstance(checked, tuple) else (checked,)
    if min(numbers) < least or max(numbers) > _MOST:
        raise InputError(f"{name} must be from {least:g} to {_MOST:g}; got {given!r}")
    return checked


def positive(name: str, given: PerHead) -> float | tuple[float, ...]:
    checked = per_head(name, given)
    if min(checked if isinstance(checked, tuple) else (checked,)) <= 0:
        raise InputError(f"{name} must be above 0; got {given!r}")
    return bounded(name, given, _LEAST)


class Penalty(ABC):
    """How much a value counts, given its distance `r` from the current estimate."""

    name: ClassVar[str]

    @abstractmethod
    def _clamps(self) -> list[Clamp]:
        """The weight function of each head, or a single one for all heads."""


@dataclass(frozen=True)
class L1(Penalty):
    """`w = 1 / r`: steps towards the geometric median. Every value pulls equally hard."""

    name: ClassVar[str] = "l1"

    def _clamps(self) -> list[Clamp]:
        return [Clamp(1.0, 0.0, 0.0, 1 / EPS)]  # r >= EPS, so this bound never binds


@dataclass(frozen=True)
class Huber(Penalty):
    """`w = min(1, delta / r)`: a plain mean within `delta`, and l1 beyond. The gentlest choice."""

    name: ClassVar[str] = "huber"
    delta: PerHead = 4.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", positive("delta", self.delta))

    def _clamps(self) -> list[Clamp]:
        return [Clamp(delta, 0.0, 0.0, 1.0) for (delta,) in by_head(delta=self.delta)]


@dataclass(frozen=True)
class MCP(Penalty):
    """`w = max(1 / r - 1 / gamma, 0.01)`: l1 nearby, and almost no weight beyond `gamma`.

    The paper's choice for classifiers. It is a poor one for decoders, and a value so far away
    that every residual reaches the floor gets its full weight back.
    """

    name: ClassVar[str] = "mcp"
    gamma: PerHead = 4.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", positive("gamma", self.gamma))

    def _clamps(self) -> list[Clamp]:
        return [Clamp(1.0, 1 / gamma, EPS, 1 / EPS) for (gamma,) in by_head(gamma=self.gamma)]


@dataclass(frozen=True)
class HuberMCP(Penalty):
    """`w = clamp(delta / (gamma - delta) * (gamma / r - 1), 0.01, 1)`, with `delta < gamma`.

    A plain mean within `delta`, and almost no weight beyond `gamma`.
    """

    name: ClassVar[str] = "huber-mcp"
    delta: PerHead = 1.0
    gamma: PerHead = 4.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", positive("delta", self.delta))
        object.__setattr__(self, "gamma", positive("gamma", self.gamma))
        for delta, gamma in by_head(delta=self.delta, gamma=self.gamma):
            if delta >= gamma:
                raise InputError(f"huber-mcp needs delta < gamma; got {delta:g} and {gamma:g}")

    def _clamps(self) -> list[Clamp]:
        return [
            Clamp(delta * gamma / (gamma - delta), delta / (gamma - delta), EPS, 1.0)
            for delta, gamma in by_head(delta=self.delta, gamma=self.gamma)
        ]


@dataclass(frozen=True)
class FunctionPenalty(Penalty):
    """A user's own `w(r)`, which acts on each distance alone. No fused kernel can run it."""

    name: ClassVar[str] = "function"
    weight: WeightFunction = field(hash=False)  # a callable object need not have a hash

    def __post_init__(self) -> None:
        if not torch.compiler.is_compiling() and not torch.compiler.is_exporting():
            self._sample()

    @property
    def title(self) -> str:
        return getattr(self.weight, "__name__", type(self.weight).__name__)

    def to_dict(self) -> dict[str, Any]:
        """Enough to tell it from another function, so that a run never resumes with that."""
        weights = [float(f"{each:.4g}") for each in self._sample().tolist()]
        return {"name": self.name, "function": self.title, "weights": weights}

    def _sample(self) -> Tensor:
        """The weights at the distances from 0.01 to 10,000, eight to each power of ten."""
        r = torch.logspace(-2, 4, 49, dtype=torch.float32, device="cpu")
        try:
            w, alone = self.weight(r.clone()), self.weight(r[20:21].clone())
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"the penalty {self.title} must take a tensor of distances, and use torch's "
                f"operations on it, but it failed: {error}"
            ) from error
        if not (isinstance(w, Tensor) and w.shape == r.shape and w.is_floating_point()):
            fault = "return a float tensor with the shape of the distances"
        elif not (w.isfinite().all() and w.min() >= 0 and w.max() > 0):
            fault = "return finite weights that are never negative, and not all 0"
        elif not torch.allclose(w[20:21], alone):
            fault = "give each distance a weight that depends on no other distance"
        else:
            return w.detach()
        raise InputError(f"the penalty {self.title} must {fault}")

    def _clamps(self) -> list[Clamp]:
        # The floor keeps a mean where all weights are 0. NaN shows code that skips the function.
        return [Clamp(math.nan, math.nan, 1 / _MOST, _MOST)]


PENALTIES: dict[str, Any] = {kind.name: kind for kind in (L1, Huber, MCP, HuberMCP)}


def named_penalty(name: str, **parameters: PerHead) -> Penalty:
    """Build a penalty from the name and parameters in a command line or a saved file."""
    if name == FunctionPenalty.name and "weights" in parameters:
        raise InputError(
            f"the penalty {parameters.get('function')!r:.60} is a Python function, which no file "
            "can hold. Keep the plain model, and give the function as penalty= each time."
        )
    kind = PENALTIES.get(name.lower().replace("_", "-")) if isinstance(name, str) else None
    if kind is None:
        raise InputError(f"unknown penalty {name!r}; choose from {', '.join(PENALTIES)}")
    for parameter in parameters:
        if parameter not in kind.__match_args__:
            takes = " and ".join(kind.__match_args__) or "no parameters"
            raise InputError(f"the {kind.name} penalty has no {parameter}; it takes {takes}")
    return kind(**parameters)
