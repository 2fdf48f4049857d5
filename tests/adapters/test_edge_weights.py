import copy

import pytest
import torch
from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv, GCNConv, SAGEConv, TransformerConv
from torch_geometric.utils import add_self_loops, sort_edge_index

import proattention as pa
from proattention._adapters.edge_weights import WeightedEdges

NODES = 12
ATTENTION = [GATConv, GATv2Conv, TransformerConv]
CASES = [(kind, defended) for kind in ATTENTION for defended in (False, True, "tempered")]
CASES += [(GCNConv, False)]


class Net(nn.Module):
    def __init__(self, kind, rearrange=False):
        super().__init__()
        self.first = kind(5, 3, heads=2) if kind in ATTENTION else kind(5, 6)
        self.second, self.rearrange = kind(6, 4), rearrange

    def forward(self, x, edges):
        if self.rearrange:
            edges = sort_edge_index(add_self_loops(edges)[0])
        return self.second(self.first(x, edges).tanh(), edges)


def setting(kind, defended, **options):
    """A model, features, and a ring of edges followed by as many that are absent."""
    torch.manual_seed(0)
    model = Net(kind, **options).double().eval()
    if defended:
        pa.robustify(model, pa.MCP(gamma=4), temperature=2 if defended == "tempered" else 1)
    nodes = torch.arange(NODES)
    edges = torch.cat([torch.stack((nodes.roll(by), nodes)) for by in (1, -1, 4, 6)], 1)
    weights = (torch.arange(4 * NODES) < 2 * NODES).double()
    return model, torch.randn(NODES, 5, dtype=torch.double), edges, weights


@pytest.mark.parametrize("rearrange", [False, True])
@pytest.mark.parametrize(("kind", "defended"), CASES)
def test_weights_of_0_and_1_are_a_real_graph(kind, defended, rearrange):
    model, x, edges, weights = setting(kind, defended, rearrange=rearrange)
    weighted = WeightedEdges(copy.deepcopy(model))
    torch.testing.assert_close(weighted(x, edges, weights), model(x, edges[:, weights > 0]))
    torch.testing.assert_close(weighted(x, edges), model(x, edges))


@pytest.mark.parametrize(("kind", "defended"), CASES)
def test_an_absent_edge_has_its_true_gradient(kind, defended):
    model, x, edges, weights = setting(kind, defended)
    weighted, step = WeightedEdges(model), 1e-8
    loss = weighted(x, edges, weights.requires_grad_()).sin().sum()
    (gradient,) = torch.autograd.grad(loss, weights)
    for edge in (3, 2 * NODES + 1, 4 * NODES - 1):
        nudged = weights.detach().clone()
        nudged[edge] += step
        slope = (weighted(x, edges, nudged).sin().sum() - loss) / step
        assert gradient[edge] != 0
        assert gradient[edge].item() == pytest.approx(slope.item(), rel=1e-3, abs=1e-6)


def test_an_absent_edge_with_a_huge_logit_changes_nothing():
    layer = GATConv(1, 1).eval()
    for weight in (layer.lin.weight, layer.att_src):
        nn.init.ones_(weight)
    x, edges = torch.tensor([[1.0], [2.0], [300.0]]), torch.tensor([[1, 2], [0, 0]])
    expected = layer(x, edges[:, :1])
    torch.testing.assert_close(WeightedEdges(layer)(x, edges, torch.tensor([1.0, 0.0])), expected)


def test_layers_that_take_no_weights_are_named():
    assert WeightedEdges(Net(SAGEConv)).unreached == ["first (SAGEConv)", "second (SAGEConv)"]
