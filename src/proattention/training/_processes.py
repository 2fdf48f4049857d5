"""The processes of one run. Each holds the whole state, and the first alone uses the folder."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, utils  # type: ignore[import-untyped]
from torch import Tensor

from .._support import compat
from .._support.devices import choose_device
from .._support.errors import InputError

T = TypeVar("T")
SHARDING = ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_USE_MEGATRON_LM")


class ProcessGroup:
    """This process, joined with the others if a launcher started any."""

    def __init__(self, device: str | torch.device | None) -> None:
        if any(os.environ.get(name, "").lower() in ("1", "true") for name in SHARDING):
            raise InputError(
                "train needs the whole model in each process: no DeepSpeed and no FSDP"
            )
        if (chosen := choose_device(device)).index:
            raise InputError("choose the GPU with CUDA_VISIBLE_DEVICES, and leave out its number")
        compat.reset_accelerate()
        self.accelerator = Accelerator(
            cpu=chosen.type == "cpu",
            mixed_precision="no",  # the forward pass chooses its own
            kwargs_handlers=[utils.DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        self.rank: int = self.accelerator.process_index
        self.size: int = self.accelerator.num_processes
        self.device: torch.device = self.accelerator.device
        self.is_main = self.rank == 0

    def fork_rng(self) -> AbstractContextManager[None]:
        """Afterwards, the generators that `seed` sets are as they were."""
        gpus = [] if self.device.type == "cpu" else [self.device]
        return torch.random.fork_rng(gpus, device_type=self.device.type)

    def seed(self, seed: int) -> None:
        """`torch.manual_seed` would also reseed the GPUs that this process does not use."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def all_sum(self, values: Tensor) -> Tensor:
        return values if self.size == 1 else utils.reduce(values, "sum")

    def gather(self, items: list[T]) -> list[T]:
        return items if self.size == 1 else utils.gather_object(items)

    def on_main(self, work: Callable[[], T]) -> T:
        """Every process gets what the first one's `work` returns, or the same complaint."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except InputError as error:
                outcome = [error]
        (result,) = utils.broadcast_object_list(outcome)
        if isinstance(result, InputError):
            raise result
        return result
