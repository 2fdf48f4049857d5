"""The choice of device, what it is fast at, and its random generators."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

from .errors import InputError

_Result = TypeVar("_Result")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, once it is seen to work; by default the GPU, if there is one."""
    if name is None or name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.zeros(1, device=name).tolist()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).split("\n")[0][:200]
        raise InputError(f"the device {str(name)!r} cannot be used: {cause}") from error
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(has.get("avx512_bf16") or has.get("amx_bf16"))


def in_isolation(work: Callable[[], _Result]) -> _Result:
    """Run in a thread of its own, which inherits none of the caller's state.

    That is: autocast, inference mode, tracing, autograd hooks, and a CUDA graph's memory pool.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Inside, torch draws from this seed. Afterwards its generators are as they were."""
    cards = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    with torch.random.fork_rng(range(cards), device_type=device.type):
        (torch.manual_seed if cards else torch.default_generator.manual_seed)(seed)
        yield
