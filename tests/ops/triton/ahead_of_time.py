"""Compile the kernels for a card that need not be present, just as a launch there would.

`python -m tests.ops.triton.ahead_of_time [CAPABILITY]...` prints what each kernel uses.
"""

import re
import subprocess
import sys
import tempfile
from typing import NamedTuple
from unittest import mock

import torch
import triton

from proattention._ops.call import make_call
from proattention._ops.triton import launch, passes
from proattention._ops.triton.card import H100, Card
from proattention._ops.triton.variant import Variant, features
from proattention._settings import Settings

CARDS = {
    80: Card(80, 163 * 1024, 108),
    86: Card(86, 99 * 1024, 84),
    89: Card(89, 99 * 1024, 128),
    90: H100,
    100: Card(100, 227 * 1024, 148),
    120: Card(120, 99 * 1024, 170),
}
KERNELS = ("short", "stream", "decode", "training")


class Usage(NamedTuple):
    name: str
    binary: object
    registers: int
    spilled: int  # bytes for each thread


def example(capability, kernel, dtype, size, options="plain", keys=128):
    """A call, and its variant for this kernel. `options` is "plain", "padded" or "all"."""
    queries = 1 if kernel == "decode" else keys
    query = torch.zeros(2, 8, queries, size, dtype=dtype)
    key = torch.zeros(2, 2, keys, size, dtype=dtype)
    extras = {}
    if options == "padded":
        extras = {"keep": torch.ones(2, 1, 1, keys, dtype=torch.bool), "last_diagonal": 0}
    if options == "all":
        bias = torch.zeros(1, 8, queries, keys, dtype=dtype)
        extras = {"keep": bias == 0, "bias": bias, "sinks": torch.zeros(8), "softcap": 30.0}
        extras |= {"first_diagonal": -64, "last_diagonal": 0}
    settings = Settings(step_size=0.5 if options == "all" else 1.0)
    call = make_call(query, key, key, settings, **extras)
    with mock.patch("proattention._ops.triton.variant.card_of", return_value=CARDS[capability]):
        return call, Variant(*features(call, kernel, kernel == "training" and options == "all"))


def launches(call, variant):
    """Each kernel function that would run, forwards and backwards, with its arguments."""
    found = {}

    def note(kernel, variant, programs, *arguments):
        found[kernel] = arguments

    with mock.patch.object(passes, "launch", note):
        saved = passes.empty_record(call) if variant.recorded else None
        output = passes.forward(call, variant, saved)
        if saved is not None:
            passes.backward(call, variant, saved, output)
    return found


def build(call, variant):
    for kernel, arguments in launches(call, variant).items():
        binary = launch.build(kernel, variant, arguments)
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(binary.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", report).groups()
        yield Usage(kernel.__name__, binary, int(registers), int(stack))


def show(capability, kernel, dtype, size, options):
    for use in build(*example(capability, kernel, dtype, size, options)):
        if use.name != "norms_kernel":
            facts = use.binary.metadata
            print(
                f"sm_{capability} {dtype} {size:3} {options:6} {kernel:8} {use.name:21} "
                f"{use.registers:3} registers, {use.spilled:4} B spilled, "
                f"{facts.shared / 1024:3.0f} KiB shared, {facts.num_stages} stages",
                flush=True,
            )


if __name__ == "__main__":
    for capability in map(int, sys.argv[1:] or CARDS):
        for size in (64, 128):
            for kernel in KERNELS:
                show(capability, kernel, torch.bfloat16, size, "plain")
