"""The processes of one run. Each holds the whole state, and the first alone uses the folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from accelerate import utils  # type: ignore[import-untyped]
from torch import Tensor

from .._errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def total(self, values: Tensor) -> Tensor:
        return values if self.size == 1 else utils.reduce(values, "sum")

    def joined(self, items: list[T]) -> list[T]:
        return items if self.size == 1 else utils.gather_object(items)

    def by_leader(self, work: Callable[[], T]) -> T:
        """Every process gets what the first one's `work` returns, or the same complaint."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except InputError as error:
                outcome = [error]
        (result,) = utils.broadcast_object_list(outcome)
        if isinstance(result, InputError):
            raise result
        return result
