"""Settings held as tensors, so that they can be fitted by gradient."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .._settings import Adjustments, Backend, Gradient, Settings, check_head_count
from .._support.errors import InputError

_UNUSED = Settings(steps=0).coefficients


@dataclass(frozen=True, eq=False)
class Learnable:
    """Stands in for `Settings`. Each tensor is (heads,) or (1,), and is read anew in every call.

    Values are not checked. The weight function is `clamp(gain / r - shift, low, high)`; those four
    and `step_size` are needed unless `steps` is 0. For the other three, None is the default.
    """

    steps: int
    gain: Tensor | None = None
    shift: Tensor | None = None
    low: Tensor | None = None
    high: Tensor | None = None
    step_size: Tensor | None = None
    temperature: Tensor | None = None
    output_gain: Tensor | None = None
    damping: Tensor | None = None
    # A layer replaces these two with its own.
    gradient: Gradient = "exact"
    backend: Backend = "auto"
    function: ClassVar[None] = None  # as in `Settings`

    def __post_init__(self) -> None:
        if self.steps and any(row is None for row in self._rows):
            raise InputError("steps above 0 need gain, shift, low, high and step_size")
        shapes = {tuple(x.shape) for x in self._tensors}
        if len(shapes - {(1,)}) > 1 or any(len(shape) != 1 for shape in shapes):
            raise InputError(f"each tensor must be (heads,) or (1,); got {sorted(shapes)}")

    @property
    def _rows(self) -> tuple[Tensor | None, ...]:
        return self.gain, self.shift, self.low, self.high, self.step_size

    @property
    def _tensors(self) -> list[Tensor]:
        return [x for x in (*self._rows, *self.adjustments) if isinstance(x, Tensor)]

    @property
    def adjustments(self) -> Adjustments:
        return Adjustments(self.temperature, self.output_gain, self.damping)

    @property
    def heads(self) -> int:
        return max(map(len, self._tensors), default=1)

    def check_heads(self, heads: int) -> None:
        check_head_count(self.heads, heads)

    def table(self) -> Tensor:
        """The coefficients as (5, heads or 1)."""
        if self.steps == 0:
            return torch.tensor(_UNUSED)[:, None]
        rows = [row for row in self._rows if row is not None]
        return torch.stack([row.expand(self.heads) for row in rows])

    @property
    def coefficients(self) -> tuple[float, ...]:
        """As the kernels read them, without a gradient."""
        return tuple(self.table().detach().T.flatten().tolist()) if self.steps else _UNUSED

    @property
    def fits_coefficients(self) -> bool:
        """Whether a call made now must be differentiable in them, which no kernel is."""
        wanted = any(row is not None and row.requires_grad for row in self._rows)
        return wanted and self.steps > 0 and torch.is_grad_enabled()


AnySettings = Settings | Learnable
