"""What must not change a result, and the places where the arithmetic is fragile."""

import itertools
import math

import pytest
import torch

import proattention as pa
from tests.ops import float64
from tests.ops.parity import (
    PENALTIES,
    TOLERANCE,
    Case,
    check_gradients,
    random_qkv,
    relative_error,
    run,
)

each_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=lambda penalty: penalty.name)
few_and_many_queries = pytest.mark.parametrize("queries", [1, 32])


def test_an_example_does_not_depend_on_its_batch(backend):
    tensors = random_qkv(batch=5)
    alone = pa.attention(*(x[3:4] for x in tensors), backend=backend)
    torch.testing.assert_close(pa.attention(*tensors, backend=backend)[3:4], alone)


@pytest.mark.parametrize("real", [slice(0, 20), slice(17, 37)], ids=["right", "left"])
def test_padding_changes_nothing(backend, real):
    tensors = random_qkv()
    keep = torch.zeros(1, 37, dtype=torch.bool)
    keep[:, real] = True
    alone = pa.attention(*(x[:, :, real] for x in tensors), backend=backend)
    torch.testing.assert_close(pa.attention(*tensors, keep, backend=backend)[:, :, real], alone)


def test_later_causal_tokens_change_nothing(backend):
    tensors = random_qkv()
    expected = pa.attention(*tensors, is_causal=True, backend=backend)
    for x in tensors:
        x[:, :, 21:] = 1e6 * torch.randn_like(x[:, :, 21:])
    found = pa.attention(*tensors, is_causal=True, backend=backend)
    assert torch.equal(found[:, :, :21], expected[:, :, :21])


@each_penalty
@pytest.mark.parametrize("tokens", [25, 26, 32])
def test_distances_survive_a_large_common_offset(backend, penalty, tokens):
    query, key, value = random_qkv(queries=tokens, keys=tokens, size=64)
    found = pa.attention(query, key, value + 100, penalty=penalty, backend=backend)
    expected = float64.attention(query, key, value + 100, penalty=penalty)
    # Rounding the output alone costs 4e-6. Expanding the square in float32 costs 2e-2.
    assert (found - expected).abs().mean() < 1e-4


def test_close_values_far_from_the_origin_are_told_apart(backend):
    query, key, value = random_qkv(size=64)
    value = 1.25 + 0.002 * value  # norm 10, and distances near eps
    found = pa.attention(query, key, value, penalty="l1", backend=backend)
    expected = float64.attention(query, key, value, penalty=pa.L1())
    assert (found - expected).abs().max() < 5e-6


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("tokens", [1, 10, 25, 26])
def test_half_precision_at_any_length(backend, dtype, tokens):
    tensors = random_qkv(queries=tokens, keys=tokens, dtype=dtype)
    found = pa.attention(*tensors, backend=backend)
    assert relative_error(found, float64.attention(*tensors, penalty=pa.MCP())) < TOLERANCE[dtype]


@few_and_many_queries
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("spelling", ["bool", "-inf", "finfo.min", "finfo.min plus a bias"])
def test_a_fully_masked_row_gives_zeros(backend, spelling, dtype, queries):
    tensors = random_qkv(queries=queries, dtype=dtype)
    hide = {"-inf": -math.inf, "finfo.min": torch.finfo(dtype).min}
    mask = torch.zeros(2, 1, queries, 37, dtype=dtype)
    mask[0, 0, 0] = hide.get(spelling, torch.finfo(dtype).min + 100)
    mask = mask == 0 if spelling == "bool" else mask
    tensors = [x.requires_grad_() for x in tensors]
    found = pa.attention(*tensors, mask, backend=backend)
    assert not found[0, :, 0].any()
    assert found[1].isfinite().all()
    assert found[1].any()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(found.sum(), tensors))


@each_penalty
@few_and_many_queries
@pytest.mark.parametrize("huge", [1e30, 3e38])
def test_a_masked_key_has_no_influence(backend, huge, queries, penalty):
    query, key, value = random_qkv(queries=queries, keys=32)
    keep = (torch.arange(32) != 13)[None]
    expected = pa.attention(query, key, value, keep, penalty=penalty, backend=backend)
    key[:, :, 13], value[:, :, 13] = huge, huge
    found = pa.attention(query, key, value, keep, penalty=penalty, backend=backend)
    assert torch.equal(found, expected)


def check_extreme_values(backend, queries, dtype=torch.float32):
    sizes, scaled = (1e-35, 1e-20, 1e19, 1e25, 1e33), (slice(None), 13)
    for penalty, size, keys in itertools.product(PENALTIES, sizes, scaled):
        query, key, value = random_qkv(1, 1, queries, dtype=dtype)
        value[:, :, keys] *= size
        found = pa.attention(query, key, value, penalty=penalty, backend=backend)
        expected = float64.attention(query, key, value, penalty=penalty)
        assert relative_error(found, expected, floor=0) < TOLERANCE[dtype], (penalty, size, keys)


@pytest.mark.parametrize("backend", ["reference", "tiled"])
def test_values_whose_squares_leave_float32_are_reweighted(backend):
    check_extreme_values(backend, 32)


@few_and_many_queries
@pytest.mark.usefixtures("native_build")
def test_native_reweights_values_whose_squares_leave_float32(queries):
    check_extreme_values("native", queries)
    check_extreme_values("native", queries, torch.bfloat16)


@few_and_many_queries
@pytest.mark.parametrize("poisoned", range(3), ids=["query", "key", "value"])
def test_a_visible_nan_is_not_hidden(backend, poisoned, queries):
    for penalty, dtype in itertools.product(("mcp", "huber"), (torch.float32, torch.bfloat16)):
        tensors = random_qkv(queries=queries, dtype=dtype)
        tensors[poisoned][0, 0, 0, 0] = math.nan
        found = pa.attention(*tensors, penalty=penalty, backend=backend)
        assert found[0, 0, 0].isnan().any()
        assert found[1].isfinite().all()


def test_gradients_at_extreme_values(backend):
    query, key, value = random_qkv(1, 1)
    for size in (1e-30, 1e15, 1e25) if backend == "native" else (1e-30, 1e15):
        inputs = {"query": query, "key": key, "value": value * size}
        check_gradients(backend, Case(inputs, {"penalty": pa.L1()}), "exact")


@each_penalty
@pytest.mark.usefixtures("native_build")
def test_a_masked_key_has_no_influence_on_native_gradients(penalty):
    def gradients(huge):
        query, key, value = tensors = random_qkv(1, 1)
        key[:, :, 13], value[:, :, 13] = huge, huge
        inputs = {"query": query, "key": key, "value": value, "keep": torch.arange(37) != 13}
        leaves = [x.requires_grad_() for x in tensors]
        output = run("native", inputs | {"softcap": 9.0}, penalty=penalty)
        return torch.cat(torch.autograd.grad(output.sum(), leaves))

    assert torch.equal(gradients(3e38), gradients(0))


@pytest.mark.usefixtures("native_build")
def test_native_reads_bfloat16_at_odd_offsets_and_strides():
    tensors = random_qkv(size=17, dtype=torch.bfloat16)
    for sliced in ([x[..., 1:] for x in tensors], [x.mT[..., :16, :36] for x in tensors]):
        expected = pa.attention(*(x.contiguous() for x in sliced), backend="native")
        assert torch.equal(pa.attention(*sliced, backend="native"), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_inputs_have_zero_gradients(backend, empty, dtype):
    tensors = [x.requires_grad_() for x in random_qkv(**{empty: 0}, dtype=dtype)]
    output = pa.attention(*tensors, is_causal=True, backend=backend)
    assert not any(x.any() for x in (output, *torch.autograd.grad(output.sum(), tensors)))


@each_penalty
@pytest.mark.parametrize("size", [0.0, 1.0, 100.0])
def test_a_single_key_returns_its_value_with_a_clean_gradient(backend, penalty, size):
    query, key, value = random_qkv(keys=1)
    value = (value * size).requires_grad_()
    found = pa.attention(query, key, value, penalty=penalty, backend=backend)
    torch.testing.assert_close(found, value.expand_as(found))
    (grad,) = torch.autograd.grad(found.sum(), value)
    torch.testing.assert_close(grad, torch.full_like(grad, 37), rtol=1e-3, atol=0)
