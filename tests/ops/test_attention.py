"""`attention` keeps SDPA's contract."""

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as sdpa

import proattention as pa
from tests.ops import float64
from tests.ops.parity import random_qkv, relative_error

SHAPES = {
    "matrices": ((5, 8), (7, 8), (7, 4), (5, 7), False),
    "three dimensions": ((3, 5, 8), (3, 7, 8), (3, 7, 8), (3, 1, 7), False),
    "five dimensions": ((2, 3, 2, 5, 8), (2, 3, 2, 7, 8), (2, 3, 2, 7, 8), (3, 1, 5, 7), False),
    "shared batch": ((2, 3, 5, 8), (1, 3, 7, 8), (1, 3, 7, 8), (2, 1, 1, 7), False),
    "shared query": ((1, 1, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (5, 7), False),
    "one key head": ((2, 3, 5, 8), (2, 1, 7, 8), (2, 1, 7, 8), (3, 5, 7), False),
    "fewer key dimensions": ((2, 3, 5, 8), (7, 8), (7, 8), (5, 1), False),
    "grouped": ((2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8), (2, 6, 5, 7), True),
    "unequal groups": ((2, 6, 5, 8), (2, 2, 7, 8), (2, 3, 7, 8), (1, 7), True),
    "grouped, three dimensions": ((6, 5, 8), (2, 7, 8), (2, 7, 8), (5, 7), True),
}


@pytest.mark.parametrize("masking", ["none", "bool", "additive", "causal"])
@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_no_steps_is_sdpa(backend, shapes, masking):
    *tensors, noise = (torch.randn(shape) for shape in shapes[:4])
    options = {
        "attn_mask": {"bool": noise > -0.5, "additive": noise}.get(masking),
        "is_causal": masking == "causal",
        "scale": 0.3,
        "enable_gqa": shapes[4],
    }
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = sdpa(*tensors, **options)
    found = pa.attention(*tensors, **options, steps=0, backend=backend)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("causal", [causal_lower_right, causal_upper_left])
def test_a_causal_bias_is_read_for_its_meaning(backend, causal):
    tensors, bias = random_qkv(queries=5, keys=9), causal(5, 9)
    found = pa.attention(*tensors, bias, steps=0, backend=backend)
    torch.testing.assert_close(found, sdpa(*tensors, bias))


def test_the_default_is_three_steps_of_mcp(backend):
    tensors = random_qkv()
    expected = float64.attention(*tensors, penalty=pa.MCP(4), steps=3)
    assert relative_error(pa.attention(*tensors, backend=backend), expected) < 1e-5
    assert relative_error(sdpa(*tensors), expected) > 0.05


def test_a_parameter_per_head_is_a_penalty_per_head(backend):
    tensors = random_qkv()
    found = pa.attention(*tensors, penalty=pa.MCP([2, 3, 9]), backend=backend)
    expected = float64.attention(*tensors, penalty=[pa.MCP(2), pa.MCP(3), pa.MCP(9)])
    assert relative_error(found, expected) < 1e-5


@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_inputs(backend, empty):
    query, key, value = random_qkv(**{empty: 0})
    found = pa.attention(query, key, value, backend=backend)
    assert torch.equal(found, torch.zeros_like(query))


def test_unusual_strides(backend):
    query, key, value = random_qkv()
    mask = torch.randn(37, 37)
    expected = pa.attention(query, key[:1].repeat(2, 1, 1, 1), value, mask, backend=backend)
    query, value, mask = (x.mT.contiguous().mT for x in (query, value, mask))
    found = pa.attention(query, key[:1].expand(2, -1, -1, -1), value, mask, backend=backend)
    torch.testing.assert_close(found, expected)


def test_autocast_narrows_inputs_and_output_but_not_the_arithmetic(backend):
    tensors = random_qkv()
    expected = pa.attention(*(x.bfloat16() for x in tensors), backend=backend)
    with torch.autocast("cpu"):
        found = pa.attention(tensors[0].bfloat16(), *tensors[1:], backend=backend)
    assert torch.equal(found, expected)


def test_float32_under_another_default_dtype(backend):
    tensors = random_qkv()
    expected = pa.attention(*tensors, backend=backend)
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(pa.attention(*tensors, backend=backend), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("backend", ["reference", "tiled"])
class TestDropout:
    def test_the_same_entries_are_dropped_in_every_step(self, backend):
        query, key, value = random_qkv(keys=16)
        torch.manual_seed(1)
        identity = torch.eye(16).expand_as(value)
        dropped = pa.attention(query, key, identity, dropout_p=0.3, steps=0, backend=backend)
        torch.manual_seed(1)
        found = pa.attention(query, key, value, dropout_p=0.3, backend=backend)
        assert relative_error(found, float64.aggregate(dropped, value, pa.MCP())) < 1e-5
        kept = dropped > 0
        assert kept.float().mean() == pytest.approx(0.7, abs=0.03)
        torch.testing.assert_close(dropped[kept], sdpa(query, key, identity)[kept] / 0.7)

    def test_each_call_draws_afresh(self, backend):
        first, second = (pa.attention(*random_qkv(), dropout_p=0.3, backend=backend) for _ in "ab")
        assert not torch.equal(first, second)

    def test_dropping_everything_gives_zeros(self, backend):
        assert not pa.attention(*random_qkv(), dropout_p=1.0, backend=backend).any()


Q, K, V = random_qkv(heads=4, queries=5, keys=7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"query": Q.numpy()}, "query must be a tensor; got ndarray"),
        ({"query": Q[0, 0, 0]}, "query needs at least 2 dimensions"),
        ({"query": Q[..., :8]}, "head size of query and key"),
        ({"value": V[:, :, :6]}, "length of key and value"),
        ({"key": K.double()}, "share one dtype"),
        ({"query": Q.long(), "key": K.long(), "value": V.long()}, "share one dtype"),
        ({"key": K.to("meta")}, "on one device"),
        ({"key": K[:, :2], "value": V[:, :2]}, "pass enable_gqa=True"),
        ({"key": K[:, :3], "value": V[:, :3], "enable_gqa": True}, "divides the number of query"),
        ({"query": Q.repeat(2, 1, 1, 1)}, "do not broadcast"),
        ({"attn_mask": torch.ones(2, 7, dtype=torch.bool)}, r"shape \(2, 7\) does not broadcast"),
        ({"attn_mask": torch.ones(3, 2, 4, 5, 7)}, "does not broadcast"),
        ({"attn_mask": torch.ones(5, 7, dtype=torch.long)}, "must be bool .* or float"),
        ({"attn_mask": [[True]]}, "attn_mask must be a tensor"),
        ({"dropout_p": 1.5}, "dropout_p must be from 0 to 1"),
        ({"penalty": pa.MCP([1, 2, 3])}, "for 3 heads, but the attention has 4"),
        ({"penalty": "l2"}, "unknown penalty"),
    ],
)
def test_bad_input_gets_one_clear_message(arguments, message):
    with pytest.raises(ValueError, match=message):
        pa.attention(**{"query": Q, "key": K, "value": V, **arguments})
