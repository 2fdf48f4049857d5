import pytest
import torch

import proattention as pa
from proattention._ops.sparse import aggregate_edges
from proattention._settings import Settings
from tests.ops import float64
from tests.ops.parity import PENALTIES, TOLERANCE, relative_error

NODES, HEADS, ISOLATED = 12, 4, 5


def random_graph(dtype):
    adjacency = torch.rand(NODES, NODES) < 0.4
    adjacency[ISOLATED] = False
    adjacency[0] = torch.arange(NODES) == 3  # one neighbour, at distance 0
    targets, sources = adjacency.nonzero().T
    order = torch.randperm(len(targets))
    weights = torch.rand(len(targets), HEADS, 1, dtype=dtype) / 3
    return weights, torch.randn(NODES, HEADS, 6, dtype=dtype), sources[order], targets[order]


def in_float64(weights, values, sources, targets, **settings):
    dense = weights.new_zeros(NODES, NODES, HEADS).index_put((targets, sources), weights[..., 0])
    found = float64.aggregate(
        dense.permute(2, 0, 1)[None], values.transpose(0, 1)[None], **settings
    )
    return found[0].transpose(0, 1)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("steps", [0, 3])
def test_it_equals_the_dense_form(dtype, steps):
    weights, values, sources, targets = graph = random_graph(dtype)
    settings = {"penalty": PENALTIES, "steps": steps, "step_size": [1.0, 1.0, 0.5, 0.8]}
    found = aggregate_edges(Settings(**settings), weights, values[sources], targets, NODES)
    assert found.dtype == dtype
    assert not found[ISOLATED].any()
    assert relative_error(found, in_float64(*graph, **settings)) < TOLERANCE[dtype]


@pytest.mark.parametrize("size", [1e-35, 1e19, 1e25, 1e33])
def test_values_whose_squares_leave_float32_are_reweighted(size):
    weights, values, sources, targets = random_graph(torch.float32)
    values *= size
    found = aggregate_edges(Settings(PENALTIES), weights, values[sources], targets, NODES)
    expected = in_float64(weights, values, sources, targets, penalty=PENALTIES)
    assert relative_error(found, expected, floor=0) < 2e-5


@pytest.mark.parametrize("gradient", ["exact", "detached", "plain"])
def test_gradients_equal_the_dense_ones(gradient):
    weights, values, sources, targets = graph = random_graph(torch.float64)
    leaves = [weights.requires_grad_(), values.requires_grad_()]
    settings = {"penalty": PENALTIES, "gradient": gradient}
    found = aggregate_edges(Settings(**settings), weights, values[sources], targets, NODES)
    grads = (
        torch.autograd.grad(x.square().sum(), leaves)
        for x in (found, in_float64(*graph, **settings))
    )
    torch.testing.assert_close(*grads)


def test_a_graph_without_edges():
    none = torch.zeros(0, dtype=torch.long)
    found = aggregate_edges(Settings(), torch.ones(0, 2, 1), torch.ones(0, 2, 3), none, 4)
    assert torch.equal(found, torch.zeros(4, 2, 3))


def test_settings_for_other_heads_are_refused():
    weights, values, sources, targets = random_graph(torch.float32)
    with pytest.raises(ValueError, match="for 2 heads, but the attention has 4"):
        aggregate_edges(Settings(pa.MCP([1, 2])), weights, values[sources], targets, NODES)
