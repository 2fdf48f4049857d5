"""`native` skips keys that a bound shows to have full weight. No outlier may get past that."""

import itertools
import math

import pytest
import torch

import proattention as pa
from tests.ops import float64
from tests.ops.parity import TOLERANCE, Case, check_gradients, random_qkv

pytestmark = pytest.mark.usefixtures("native_build")
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
FLAT_NEAR_THE_CENTRE = [pa.Huber(4), pa.HuberMCP(4, 40)]


def check_each_query(query, key, value, bias, **settings):
    """An average over the queries would hide the one that is attacked."""
    found = pa.attention(query, key, value, bias, backend="native", **settings)
    expected = float64.attention(query, key, value, bias=bias, **settings)
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1)
    assert errors.max() < 2 * TOLERANCE[query.dtype]


@each_dtype
@pytest.mark.parametrize("queries", [1, 33])
def test_a_planted_outlier_is_reweighted_wherever_it_is(queries, dtype):
    """A single query sees it, with ordinary attention or with less the larger it is."""
    places = itertools.cycle([0, 1, 59, 60, 63, 64, 70])
    sizes = [5, 9, 15, 17, 1e3, 1e8, 1e22]
    for penalty, size, faint in itertools.product(FLAT_NEAR_THE_CENTRE, sizes, [False, True]):
        query, key, value = random_qkv(1, 1, queries, 71)
        place, bias = next(places), torch.zeros(queries, 71)
        value *= 0.2
        value[0, 0, place, 3], key[0, 0, place] = size, 0
        bias[:, place] = -math.inf
        bias[place % queries, place] = math.log(200 / size) if faint else 0
        check_each_query(*(x.to(dtype) for x in (query, key, value, bias)), penalty=penalty)


@each_dtype
@pytest.mark.parametrize("step_size", [1.0, 0.3])
def test_a_key_that_the_centre_moves_away_from_is_reweighted(step_size, dtype):
    """The first value is within 4 of the origin and of the plain mean, but not of later centres."""
    value = torch.zeros(1, 1, 3, 2, dtype=dtype)
    value[..., 0] = torch.tensor([-3.5, 6, -15.5])
    weights = torch.tensor([0.2, 0.58, 0.22]).expand(5, 3)
    query, key = torch.zeros(1, 1, 5, 2, dtype=dtype), torch.zeros_like(value)
    settings = {"penalty": pa.Huber(4), "steps": 8, "step_size": step_size}
    check_each_query(query, key, value, weights.log(), **settings)


@each_dtype
def test_skipping_changes_no_bit(dtype):
    """A long last value, which only the last query sees, stops its whole tile from skipping."""
    for penalty, spread in itertools.product(FLAT_NEAR_THE_CENTRE, [0.5, 1, 1.3, 2]):
        query, key, value = random_qkv(1, 2, 160, 160, dtype=dtype)
        value *= spread
        skipping = pa.attention(query, key, value, is_causal=True, penalty=penalty)
        value[:, :, -1] = 1e6
        found = pa.attention(query, key, value, is_causal=True, penalty=penalty)
        assert torch.equal(found[:, :, :-1], skipping[:, :, :-1])


@pytest.mark.parametrize("gradient", ["exact", "detached"])
def test_gradients_reach_skipped_keys_and_outliers(gradient):
    for size in (1, 5, 1e3):
        query, key, value = random_qkv(1, 1, 33, 130)
        value[0, 0, 70] *= size
        inputs = {"query": query, "key": key, "value": value}
        check_gradients("native", Case(inputs, {"penalty": FLAT_NEAR_THE_CENTRE[0]}), gradient)
