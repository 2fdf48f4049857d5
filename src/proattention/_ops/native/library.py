"""Load the build of the kernel that suits this processor."""

import ctypes
import platform
import struct
from pathlib import Path
from typing import Any, NamedTuple

import torch

# `Problem` in csrc/problem.h: six views, two pointers, thirteen integers and four floats.
PROBLEM = struct.Struct("P4q" * 6 + "2P13q4f")
GRADIENTS = struct.Struct("P4q" * 5 + "Pq")  # `Gradients` there
BFLOAT16_BUILD = "avx512_bf16"


class Kernel(NamedTuple):
    build: str | None = None
    shared: Any = None  # the functions that csrc/kernel.cpp exports
    fault: str | None = None  # why there is none


def suitable_builds() -> list[str]:
    """Best first. On x86 the portable build is left out, since `tiled` is faster than SSE2."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return ["portable"]
    by_capability = {"AVX512": [BFLOAT16_BUILD, "avx512", "avx2"], "AVX2": ["avx2"]}
    return by_capability.get(torch.backends.cpu.get_cpu_capability(), [])


def load(builds: list[str], folder: Path = Path(__file__).parent) -> Kernel:
    """The first of these builds that loads, and whose instructions this processor has."""
    if not builds:
        return Kernel(fault="this processor lacks AVX2")
    fault = "it was not built; reinstall proattention with GCC or Clang on the PATH"
    if platform.system() == "Windows":  # setuptools takes MSVC there, whatever is on the PATH
        fault = "it cannot be built on Windows; install proattention under WSL to get it"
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
        if shared.robust_attention_runs_here():
            return Kernel(build, shared)
        fault = f"this processor cannot run the {build} build"
    return Kernel(fault=fault)


LOADED = load(suitable_builds())
