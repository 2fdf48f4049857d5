"""The kernels against the float64 reference: shared random calls, then every branch."""

import math
from unittest import mock

import pytest
import torch

import proattention as pa
from proattention._ops.triton import passes
from tests.ops import float64
from tests.ops.parity import (
    PENALTIES,
    check_adjusted,
    check_gradients,
    check_output,
    random_case,
    relative_error,
    run,
)
from tests.ops.triton.cases import case, launches, noise, on

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
DTYPES = pytest.mark.parametrize("dtype", [SINGLE, HALF, BRAIN], ids=str)
MODES = ["exact", "detached", "plain"]
SIZES = (7, 16, 16, 20, 40, 64)
KERNELS = pytest.mark.parametrize(
    ("kernel", "queries", "keys"), [("short", 9, 70), ("stream", 9, 140), ("decode", 1, 140)]
)


def _seeds(count, quick):
    """The first few seeds, and the rest as an integration test."""
    rest = pytest.param(range(quick, count), marks=pytest.mark.integration)
    return pytest.mark.parametrize("seeds", [range(quick), rest], ids=str)


@DTYPES
@_seeds(16, quick=4)
def test_random_outputs(device, seeds, dtype):
    for seed in seeds:
        check_output("triton", random_case(seed, dtype, (1, 1, 2, 17, 33, 70, 140), SIZES), device)


@DTYPES
@pytest.mark.parametrize("gradient", MODES)
@_seeds(4, quick=1)
def test_random_gradients(device, seeds, gradient, dtype):
    first = 100 + 12 * MODES.index(gradient) + 4 * [SINGLE, HALF, BRAIN].index(dtype)
    for seed in seeds:
        call = random_case(first + seed, dtype, (1, 3, 17, 33), SIZES)
        check_gradients("triton", call, gradient, device)


def test_temperature_gain_and_damping(device):
    check_adjusted("triton", 1, device=device)


@pytest.mark.slow
@DTYPES
def test_many_random_calls(device, dtype):
    for seed in range(200, 221):
        call = random_case(seed, dtype, (1, 1, 2, 5, 16, 33, 65, 129), (*SIZES, 80, 128))
        check_output("triton", call, device)
        check_gradients("triton", call, MODES[seed % 3], device)


def _everything(queries, keys, dtype, heads=(4, 2), **settings):
    bias = noise(1, heads[0], queries, keys, seed=4)
    settings |= {
        "penalty": [PENALTIES[head % 4] for head in range(heads[0])],
        "step_size": [(0.5, 1.0, 0.0)[head % 3] for head in range(heads[0])],
    }
    return case(
        queries, keys, dtype, heads, 24, settings,
        keep=(torch.arange(keys) >= keys // 3)[None, None, None],
        bias=bias.to(dtype).masked_fill(bias < -1, torch.finfo(dtype).min),
        sinks=noise(heads[0]) + 2,
        softcap=3.0,
        first_diagonal=keys // 5,
        last_diagonal=keys - queries - 2,
    )  # fmt: skip


@KERNELS
def test_each_kernel_with_every_option(device, kernel, queries, keys):
    with launches() as seen:
        check_output("triton", _everything(queries, keys, BRAIN), device)
    assert seen[-1][0] == f"{kernel}_kernel"


@pytest.mark.parametrize(("gradient", "dtype"), [("exact", SINGLE), ("detached", HALF)], ids=str)
def test_gradients_with_every_option(device, gradient, dtype):
    check_gradients("triton", _everything(9, 70, dtype, steps=2), gradient, device)


@pytest.mark.parametrize("dtype", [HALF, BRAIN], ids=str)
def test_exact_gradients_in_half_precision_over_several_tiles(device, dtype):
    keep = (torch.arange(140) >= 70)[None, None, None]
    call = case(70, 140, dtype, (1, 1), settings={"penalty": pa.L1()}, keep=keep, last_diagonal=60)
    with launches() as seen:
        check_gradients("triton", call, "exact", device)
    assert {variant.dtype for _, variant, _ in seen} == {dtype}


def test_exact_mcp_gradients_are_taken_in_float32(device):
    call = case(20, 20, BRAIN, settings={"penalty": pa.MCP(3), "steps": 3}, scale=1.0)
    with launches() as seen:
        check_gradients("triton", call, "exact", device, tolerance=torch.finfo(BRAIN).eps)
    assert {variant.dtype for _, variant, _ in seen} == {SINGLE}


@pytest.mark.parametrize(("dtype", "heads"), [(HALF, (11, 1)), (SINGLE, (3, 1))], ids=str)
def test_split_decoding(device, dtype, heads):
    with mock.patch.multiple(passes, SPLIT_FROM_KEYS=64, KEYS_PER_SPLIT=64), launches() as seen:
        check_output("triton", _everything(1, 400, dtype, heads, steps=2), device)
    assert len({programs for _, _, programs in seen[-4:]}) == 1
    assert seen[-1][2] >= 3


@pytest.mark.parametrize("size", [80, 256])
@pytest.mark.parametrize(("queries", "keys"), [(1, 70), (5, 130)])
def test_large_heads(device, size, queries, keys):
    check_output("triton", case(queries, keys, heads=(1, 1), size=size), device)


def test_gradients_of_large_heads_with_another_value_size(device):
    call = case(5, 40, heads=(1, 1), size=192)
    call.inputs["value"] = call.inputs["value"][..., :128]
    check_gradients("triton", call, "exact", device)


@KERNELS
def test_a_huge_hidden_value_changes_nothing(device, kernel, queries, keys):
    call = case(queries, keys, BRAIN, keep=torch.arange(keys) != 5)
    expected = run("triton", on(device, call.inputs), **call.settings)
    call.inputs["value"][:, :, 5] = 1e30
    assert torch.equal(run("triton", on(device, call.inputs), **call.settings), expected)


@KERNELS
def test_nan_is_passed_on(device, kernel, queries, keys):
    call = case(queries, keys, BRAIN)
    call.inputs["query"][0, 0, 0, 0] = math.nan
    output = run("triton", on(device, call.inputs), **call.settings)
    assert output[0, 0, 0].isnan().all()
    assert not output[0, 1].isnan().any()


def test_rows_that_see_nothing_give_zeros_and_finite_gradients(device):
    call = case(5, 20, keep=noise(1, 1, 5, 1) > 0, sinks=torch.tensor([0.0, -math.inf]))
    inputs = on(device, call.inputs)
    leaves = [inputs[name].requires_grad_() for name in ("query", "key", "value", "sinks")]
    output = run("triton", inputs, **call.settings)
    assert torch.equal(output.ne(0).any(-1, keepdim=True), inputs["keep"].expand(1, 2, 5, 1))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(output.sum(), leaves))


def test_a_row_of_large_negative_bias_keeps_its_gradient(device):
    """Some models hide keys with -1e9, also in rows that hide them all."""
    call = case(3, 20, SINGLE, bias=torch.full((1, 1, 1, 20), -1e9))
    call.inputs["query"].zero_()
    check_gradients("triton", call, "exact", device)


@pytest.mark.parametrize("queries", [1, 32])
def test_float32_distances_survive_a_common_offset(device, queries):
    call = case(queries, 32, SINGLE, size=64, settings={"penalty": pa.L1(), "steps": 3}, scale=1.0)
    call.inputs["value"] += 100
    found = run("triton", on(device, call.inputs), **call.settings)
    expected = float64.attention(**call.inputs, **call.settings)
    assert relative_error(found - 100, expected - 100) < 3e-4


def test_float16_values_near_their_limit(device):
    call = case(3, 20, settings={"penalty": pa.L1()})
    call.inputs["value"] = call.inputs["value"] * 2000 + 40000
    check_output("triton", call, device)


@pytest.mark.parametrize("penalty", [pa.Huber(1e-6), pa.Huber(1e12), pa.MCP(1e-3)], ids=str)
def test_extreme_thresholds(device, penalty):
    check_output("triton", case(3, 20, settings={"penalty": penalty}), device)


@pytest.mark.parametrize(
    "options", [{"softcap": 1e4}, {"scale": 0.0}, {"scale": -0.3, "last_diagonal": 2}], ids=str
)
def test_unusual_scores(device, options):
    check_output("triton", case(3, 20, SINGLE, **options), device)


def test_any_memory_layout(device):
    call = case(9, 20, bias=noise(20, 9, 2).permute(2, 1, 0)[None])
    expected = float64.attention(**call.inputs, **call.settings)
    inputs = on(device, call.inputs)
    inputs["query"] = inputs["query"].mT.contiguous().mT
    inputs["key"] = torch.nn.functional.pad(inputs["key"], (0, 3))[..., :16]
    inputs["value"] = torch.nn.functional.pad(inputs["value"], (1, 7))[..., 1:17]
    assert relative_error(run("triton", inputs, **call.settings), expected) < 1e-3


@pytest.mark.parametrize("queries", [1, 3])
def test_offsets_beyond_32_bits(device, queries):
    """The storage is never touched between the rows, so on the CPU it takes no memory."""
    call = case(queries, 300, heads=(1, 1))
    expected = float64.attention(**call.inputs, **call.settings)
    inputs, stride = on(device, call.inputs), 2**23
    storage = torch.empty(300 * stride, dtype=HALF, device=device)
    inputs["key"] = storage.as_strided((1, 1, 300, 16), (0, 0, stride, 1)).copy_(inputs["key"])
    assert relative_error(run("triton", inputs, **call.settings), expected) < 1e-3
