"""The kernels compile for each supported card, and fit it. This needs no GPU."""

import re
import subprocess
import sys

import pytest
import torch
import triton

from proattention._ops.triton import launch
from tests.ops.triton.ahead_of_time import CARDS, KERNELS, build, example, launches

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
TENSOR_MEMORY = 512  # columns, on sm_100
# Bytes for each thread, in half precision up to 128 wide. No tile size was chosen for sm_100.
MOST_SPILLED = dict.fromkeys(CARDS, 1536) | {100: 1600}


def _check(capability, kernel, dtype, size, options):
    uses = list(build(*example(capability, kernel, dtype, size, options)))
    for use in uses:
        assert use.binary.metadata.shared <= CARDS[capability].shared_memory, use.name
        assert not (use.binary.metadata.tmem_size or 0) > TENSOR_MEMORY, use.name
        if dtype != SINGLE and size <= 128 and options != "all":
            assert use.spilled <= MOST_SPILLED[capability], use.name
        for line in re.findall(r"tt\.dot .* : tensor<\w+xf32> \*", use.binary.asm["ttir"]):
            assert "tf32x3" in line
    return uses


@pytest.mark.parametrize(
    "build_for",
    [
        (90, "short", BRAIN, 64, "plain"),
        (90, "training", BRAIN, 64, "plain"),
        (80, "decode", HALF, 40, "all"),
        (80, "stream", SINGLE, 16, "plain"),
        (100, "stream", HALF, 20, "padded"),
    ],
    ids=str,
)
@pytest.mark.integration
def test_representative_kernels(build_for):
    _check(*build_for)


@pytest.mark.integration
def test_padded_prefill_loads_wide_and_ahead_in_both_main_loops():
    stream = _check(80, "stream", BRAIN, 128, "padded")[-1].binary
    assert sum("async_wait" in part for part in stream.asm["ttgir"].split("scf.for")) >= 2
    assert re.search(r"cp\.async\.cg\.shared\.global .*0x10", stream.asm["ptx"])


@pytest.mark.slow
@pytest.mark.parametrize("capability", CARDS)
@pytest.mark.parametrize(
    "build_for",
    [  # the widest heads that each choice of tiles serves, and an unaligned size
        ("short", HALF, 128, "all"),
        ("stream", BRAIN, 64, "all"),
        ("stream", HALF, 20, "padded"),
        ("decode", BRAIN, 128, "padded"),
        ("decode", HALF, 256, "all"),
        ("decode", SINGLE, 256, "padded"),
        ("training", BRAIN, 128, "padded"),
        ("training", HALF, 256, "padded"),
        ("training", SINGLE, 64, "all"),
        ("training", SINGLE, 256, "padded"),
    ],
    ids=str,
)
def test_every_card(capability, build_for):
    _check(capability, *build_for)


@pytest.mark.parametrize("kernel", KERNELS)
def test_lengths_change_nothing_that_is_compiled(kernel):
    def sources(keys):
        call, variant = example(90, kernel, BRAIN, 64, "all", keys)
        return repr(variant), [
            ([launch._type_of(x) for x in given], list(launch._divisors(given, variant)))
            for given in launches(call, variant).values()
        ]

    assert sources(2) == sources(16) == sources(127)


def test_too_little_shared_memory_is_an_error():
    call, variant = example(90, "short", BRAIN, 64)
    ((kernel, arguments),) = launches(call, variant).items()
    object.__setattr__(variant, "card", CARDS[90]._replace(shared_memory=1024))
    with pytest.raises(triton.OutOfResources):
        launch.build(kernel, variant, arguments)


@pytest.mark.integration
def test_arguments_reach_the_driver_as_the_binaries_declare_them(pytestconfig):
    command = [sys.executable, "-m", "tests.ops.triton.mock_driver"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert "every launch matches its binary" in done.stdout, done.stderr
