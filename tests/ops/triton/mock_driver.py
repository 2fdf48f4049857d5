"""Launch real binaries through Triton's real launcher into a mock CUDA driver.

The interpreter skips that path. This checks that each argument reaches the driver in the place and
width that the binary declares, and prints what a call costs the host.
Run it as `python -m tests.ops.triton.mock_driver`; it needs a C compiler.
"""

import ctypes
import os
import re
import struct
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver

import proattention as pa
from proattention._ops import triton as backend
from proattention._ops.triton import launch, selfcheck, variant
from proattention._ops.triton.card import H100
from proattention._support import compat
from tests.ops.triton.ahead_of_time import KERNELS, example, launches

STREAM = 0x5EED
Observer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))


def install(folder):
    library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_suffix(".c")
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, source]
    subprocess.run(build, check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = folder
    loaded, driver = ctypes.CDLL(str(library)), CudaDriver()
    driver.get_current_device = lambda: 0
    driver.get_current_target = lambda: GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    compat.cuda_device = lambda: None  # the index of the CPU, where these tensors are
    compat.cuda_stream = lambda _: STREAM
    return loaded


def _flat(argument):
    if isinstance(argument, tuple):
        return [leaf for part in argument for leaf in _flat(part)]
    return [argument.data_ptr() if torch.is_tensor(argument) else argument]


def check_launch(library, kernel, chosen, arguments):
    ptx = launch.build(kernel, chosen, arguments).asm["ptx"]
    declared = re.findall(r"\.param \.(\w+) [^\n]*_param_\d+", ptx)
    formats = [{"u64": "q", "u32": "i", "f32": "f"}[name] for name in declared]
    expected = [*_flat(arguments), 0, 0]  # Triton adds two scratch pointers of its own
    expected = [struct.pack(*pair) for pair in zip(formats, expected, strict=True)]
    seen = []

    @Observer
    def observer(config, parameters):
        grid_and_stream = struct.unpack("3I16xP", ctypes.string_at(config, 40))
        values = [ctypes.string_at(parameters[i], len(x)) for i, x in enumerate(expected)]
        seen.append((grid_and_stream, values))

    library.observe(observer)
    launch.launch(kernel, chosen, 7, *arguments)
    library.observe(None)
    assert seen == [((7, 1, 1, STREAM), expected)], kernel.__name__


def host_microseconds(queries, keys):
    query, key = (torch.zeros(1, 8, n, 64, dtype=torch.bfloat16) for n in (queries, keys))

    def call():
        pa.attention(query, key, key, backend="triton")

    with (
        mock.patch.object(backend, "INTERPRETED", True),  # accept CPU tensors
        mock.patch.object(selfcheck, "_examine", return_value=None),
        mock.patch.object(variant, "card_of", return_value=H100),
    ):
        call()
        return 1e4 * min(timeit.repeat(call, timer=time.thread_time, number=100, repeat=9))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        library = install(folder)
        for name in KERNELS:
            call, chosen = example(90, name, torch.bfloat16, 64)
            for kernel, arguments in launches(call, chosen).items():
                check_launch(library, kernel, chosen, arguments)
        print(f"Triton {triton.__version__}: every launch matches its binary")
        for queries, keys in (128, 128), (512, 512), (1, 512), (1, 4096):
            print(f"{queries} x {keys}: {host_microseconds(queries, keys):.0f} us on the host")
