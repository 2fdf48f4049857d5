from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import proattention as pa
from tests.ops import float64
from tests.ops.parity import PENALTIES, TOLERANCE, random_qkv, relative_error


def weights_and_values(dtype=torch.float32, **shape):
    query, key, value = random_qkv(**shape)
    return (query @ key.mT / 4).softmax(-1).to(dtype), value.to(dtype)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_it_matches_the_reference_with_settings_per_head(dtype):
    weights, values = weights_and_values(dtype, heads=4)
    weights[0, :, 0] = 0
    settings = {"penalty": PENALTIES, "step_size": [1.0, 0.5, 1.0, 0.8]}
    found = pa.aggregate(weights, values, **settings)
    assert found.dtype == dtype
    assert not found[0, :, 0].any()
    assert relative_error(found, float64.aggregate(weights, values, **settings)) < TOLERANCE[dtype]


@pytest.mark.parametrize("gradient", ["exact", "detached", "plain"])
def test_gradients_match_the_reference(gradient):
    inputs = [x.requires_grad_() for x in weights_and_values(torch.float64)]
    found, expected = (
        torch.autograd.grad(f(*inputs, pa.MCP(), gradient=gradient).square().sum(), inputs)
        for f in (pa.aggregate, float64.aggregate)
    )
    torch.testing.assert_close(found, expected)


def test_a_row_keeps_its_sum():
    weights, values = weights_and_values()
    torch.testing.assert_close(pa.aggregate(weights / 4, values), pa.aggregate(weights, values) / 4)


def test_leading_dimensions_broadcast_as_in_matmul():
    weights, values = weights_and_values()
    matrix = pa.aggregate(weights[0, 0], values[0, 0])
    torch.testing.assert_close(pa.aggregate(weights, values[0, 0])[0, 0], matrix)
    assert torch.equal(pa.aggregate(weights, values, steps=0), weights @ values)


@pytest.mark.parametrize(
    ("penalty", "outlier", "expected"), [("l1", 1000, 0.15), ("mcp", 30, 0.001), ("mcp", 1000, 100)]
)
def test_one_outlier_among_four_values(penalty, outlier, expected):
    """The last case is MCP's known fault: once all weights are at the floor, it is the mean."""
    weights, values = torch.tensor([[0.3, 0.3, 0.3, 0.1]]), torch.tensor([[0.0, 0, 0, outlier]]).T
    assert pa.aggregate(weights, values, penalty).item() == pytest.approx(expected, abs=0.005)


def smoothed_penalty(penalty, distance):
    """The integral of t * w(t + eps) from 0 to each distance, in closed form."""
    ((gain, shift, low, high),) = penalty._clamps()
    eps = float64.EPS
    near = max(gain / (high + shift) - eps, 0)  # w is `high` up to here
    far = gain / (low + shift) - eps if low + shift else 1e9  # and `low` from here on

    def ramp(t):
        return gain * (t - eps * torch.log1p(t / eps)) - shift * t**2 / 2

    return (
        high * distance.clamp(max=near) ** 2 / 2
        + ramp(distance.clamp(near, far))
        + low * (distance - far).clamp(min=0) * (distance + far) / 2
    )


@pytest.mark.parametrize("backend", ["reference", "tiled", "native"])
@given(
    seed=st.integers(0, 10**6),
    penalty=st.sampled_from(PENALTIES),
    spread=st.sampled_from([0.01, 0.3, 1.0, 5.0]),
    step_size=st.floats(0.1, 1.0),
)
def test_the_smoothed_objective_never_rises(backend, seed, penalty, spread, step_size):
    dtype = torch.float32 if backend == "native" else torch.float64
    query, key, value = random_qkv(1, 2, 9, 12, 4, dtype, seed)
    value = value * spread
    weights = (query.double() @ key.double().mT).softmax(-1)
    settings = {"scale": 1.0, "penalty": penalty, "step_size": step_size, "backend": backend}

    def objective(steps):
        centre = pa.attention(query, key, value, steps=steps, **settings).double()
        distance = (value[:, :, None] - centre[:, :, :, None]).norm(dim=-1)
        return (weights * smoothed_penalty(penalty, distance)).sum(-1)

    objectives = [objective(steps) for steps in range(5)]
    for before, after in pairwise(objectives):
        assert (after <= before + 10 * torch.finfo(dtype).eps * (1 + before.abs())).all()


@pytest.mark.parametrize(
    ("weights", "values", "message"),
    [
        (torch.ones(3, 4), torch.ones(5, 2), "disagree on the number of keys"),
        (torch.ones(2, 3, 4), torch.ones(3, 4, 2), "do not broadcast"),
        (torch.ones(3, 4), torch.ones(4, 2).double(), "share one float dtype"),
        (-torch.ones(3, 4), torch.ones(4, 2), "must not be negative"),
        (torch.ones(4), torch.ones(4, 2), "weights needs at least 2 dimensions"),
    ],
)
def test_bad_input_gets_one_clear_message(weights, values, message):
    with pytest.raises(ValueError, match=message):
        pa.aggregate(weights, values)
