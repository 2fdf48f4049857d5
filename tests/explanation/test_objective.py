from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import proattention as pa
from proattention._ops.call import table_of
from proattention._ops.estimator import trust
from proattention._settings import Settings
from proattention.explanation._objective import reweight, rho

PENALTIES = [
    pa.L1(), pa.Huber(0.5), pa.Huber(0.001), pa.MCP(2), pa.MCP(0.005), pa.HuberMCP(1, 3),
    [pa.MCP(1), pa.Huber(2)],
]  # fmt: skip


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_rho_is_the_integral_of_r_times_the_weight(penalty):
    r = torch.linspace(0, 6, 60_001, dtype=torch.float64)
    table = table_of(Settings(penalty), r)
    integral = torch.cumulative_trapezoid(r * trust(r, table), r)
    torch.testing.assert_close(rho(r[1:], table), integral, atol=1e-6, rtol=1e-6)


@settings(max_examples=60)
@given(
    st.sampled_from(PENALTIES),
    st.sampled_from([1.0, 0.3]),
    st.sampled_from([0.01, 1, 30]),
    st.integers(0, 2**31),
)
def test_the_objective_never_rises_and_the_weights_are_the_operators(penalty, size, scale, seed):
    torch.manual_seed(seed)
    weights = (3 * torch.randn(1, 2, 1, 9, dtype=torch.float64)).softmax(-1)
    values = scale * torch.randn(1, 2, 9, 4, dtype=torch.float64) ** 3
    final, objective = reweight(weights, values, table_of(Settings(penalty, 6, size), values), 6)
    assert len(objective) == 7
    assert all(after <= before * (1 + 1e-12) for before, after in pairwise(objective))
    expected = pa.aggregate(weights, values, penalty=penalty, steps=6, step_size=size)
    torch.testing.assert_close(final @ values, expected)
