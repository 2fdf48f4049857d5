"""Load the build of the kernel that suits this processor."""

import ctypes
import platform
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

# `Problem` in csrc/problem.h: six views, two pointers, twelve integers and four floats.
PROBLEM = struct.Struct("P4q" * 6 + "2P12q4f")


class Kernel(NamedTuple):
    build: str | None = None
    forward: Callable[[bytes], int] | None = None
    fault: str | None = None  # why there is none


def suitable_builds() -> list[str]:
    """Best first. On x86 the portable build is left out, since `tiled` is faster than SSE2."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return ["portable"]
    by_capability = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}
    return by_capability.get(torch.backends.cpu.get_cpu_capability(), [])


def load(builds: list[str], folder: Path = Path(__file__).parent) -> Kernel:
    """The first of these builds that loads."""
    if not builds:
        return Kernel(fault="this processor lacks AVX2")
    fault = "it was not built; reinstall proattention with GCC or Clang on the PATH"
    for build in builds:
        path = folder / f"kernel_{build}.so"
        if not path.exists():
            continue
        try:
            shared = ctypes.CDLL(str(path))
        except OSError as error:
            fault = f"it did not load: {error}"
            continue
        if shared.robust_attention_problem_size() != PROBLEM.size:
            return Kernel(fault="it was built from other sources; reinstall proattention")
        shared.robust_attention_forward.argtypes = [ctypes.c_char_p]
        return Kernel(build, shared.robust_attention_forward)
    return Kernel(fault=fault)


LOADED = load(suitable_builds())
