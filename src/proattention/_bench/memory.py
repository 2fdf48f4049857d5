"""Peak memory of one call, above what was held before it."""

import ctypes
import gc
import os
import re
from pathlib import Path

import torch

from .clock import Run

MIB = 2**20


def peak_mib(run: Run, device: torch.device) -> float | None:
    """None where the system does not tell: anywhere but CUDA, and the CPU under Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return (torch.cuda.max_memory_allocated(device) - before) / MIB
    if device.type != "cpu" or not _reset_resident_peak():
        return None
    before = _status_bytes("VmRSS")
    run()
    return max(_status_bytes("VmHWM") - before, 0) / MIB


def capacity(device: torch.device) -> int:
    """Bytes of memory on the device, or a cautious guess."""
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[1])
    if not hasattr(os, "sysconf"):
        return 8 * 2**30
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):  # not in a container, or "max"
        return physical


def _reset_resident_peak() -> bool:
    """Resident pages count the C++ kernel's scratch space too, which torch never sees."""
    try:
        Path("/proc/self/clear_refs").stat()
        ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError):
        return False
    return True


def _status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024
