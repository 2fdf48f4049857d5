import copy
import pickle

import pytest
import torch
from torch_geometric import nn as gnn
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import to_torch_csr_tensor

import proattention as pa

NODES = 20
each_layer = pytest.mark.parametrize("kind", [gnn.GATConv, gnn.GATv2Conv, gnn.TransformerConv])


def random_graph(nodes=NODES):
    """The last node is isolated."""
    return 3 * torch.randn(nodes, 8), (torch.rand(nodes - 1, nodes - 1) < 0.3).nonzero().T


@each_layer
@pytest.mark.parametrize("options", [{}, {"concat": False}, {"edge_dim": 3}], ids=str)
def test_the_contract(kind, options):
    x, edges = random_graph()
    inputs = (x, edges, torch.randn(edges.shape[1], 3)) if "edge_dim" in options else (x, edges)
    conv = kind(8, 4, heads=2, dropout=0.5, **options).eval()
    plain = conv(*inputs)
    torch.testing.assert_close(pa.robustify(conv, steps=0)(*inputs), plain)
    robust = pa.robustify(conv, "l1")(*inputs)
    assert (robust - plain).abs().max() > 0.1
    assert [row.backend for row in pa.status(conv)] == ["sparse"]
    with pa.disabled(conv):
        assert torch.equal(conv(*inputs), plain)
    for copied in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert torch.equal(copied(*inputs), robust)
        assert torch.equal(pa.restore(copied)(*inputs), plain)
    assert torch.equal(conv(*inputs), robust)
    assert torch.equal(pa.restore(conv)(*inputs), plain)


@pytest.mark.parametrize("training", [False, True])
def test_gat_equals_the_dense_operator_on_its_own_weights(training):
    x, edges = random_graph()
    conv = gnn.GATConv(8, 4, heads=2, bias=False, add_self_loops=False, dropout=0.3)
    penalty = [pa.L1(), pa.MCP(6)]
    pa.robustify(conv, penalty).train(training)
    found, ((sources, targets), alpha) = conv(x, edges, return_attention_weights=True)
    weights = torch.zeros(NODES, NODES, 2).index_put((targets, sources), alpha).permute(2, 0, 1)
    expected = pa.aggregate(weights, conv.lin(x).view(NODES, 2, 4).transpose(0, 1), penalty)
    torch.testing.assert_close(found, expected.transpose(0, 1).flatten(1), atol=1e-4, rtol=1e-4)
    assert not found[-1].any()
    found.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in conv.parameters())


@each_layer
def test_it_compiles(kind):
    torch.compiler.reset()
    inputs, conv = random_graph(), pa.robustify(kind(8, 4, heads=2), "l1")
    compiled = torch.compile(conv, backend="eager")
    torch.testing.assert_close(compiled(*inputs), conv(*inputs))
    with pa.disabled(conv):
        torch.testing.assert_close(compiled(*inputs), conv(*inputs))


@pytest.mark.filterwarnings("ignore:Sparse")
@each_layer
def test_a_sparse_adjacency_and_a_bipartite_graph(kind):
    x, edges = random_graph()
    conv = pa.robustify(kind(8, 4, heads=2), "l1")
    adjacency = to_torch_csr_tensor(edges.flip(0), size=NODES)
    torch.testing.assert_close(conv(x, adjacency), conv(x, edges))
    assert conv((x, x[:5]), edges[:, edges[1] < 5]).shape == (5, 8)


@each_layer
def test_an_explainers_edge_mask_scales_the_weights(kind):
    x, edges = random_graph()
    options = {"root_weight": False} if kind is gnn.TransformerConv else {"add_self_loops": False}
    conv = pa.robustify(kind(8, 4, bias=False, **options), "l1")
    whole = conv(x, edges)
    set_masks(conv, torch.full((edges.shape[1],), 0.25), edges, apply_sigmoid=False)
    torch.testing.assert_close(conv(x, edges), whole / 4)
    clear_masks(conv)
    torch.testing.assert_close(conv(x, edges), whole)


def test_layers_of_a_whole_model():
    model = pa.robustify(gnn.GAT(8, 8, num_layers=3, heads=2), layers=[0, 2])
    assert [row.state for row in pa.status(model)] == ["robust", "plain", "robust"]


class OwnMessage(gnn.GATConv):
    def message(self, x_j, alpha):
        return 2 * super().message(x_j, alpha)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: gnn.GATConv(8, 4, aggr="max"), "aggregates by max"),
        (lambda: OwnMessage(8, 4), "replaces the message"),
        (lambda: gnn.SuperGATConv(8, 4), "have an adapter"),
        (lambda: gnn.AGNNConv(), "have an adapter"),
        (lambda: gnn.AttentionalAggregation(torch.nn.Linear(8, 1)), "pools by attention"),
    ],
)
def test_attention_out_of_reach_is_named(build, reason):
    model = torch.nn.ModuleList([gnn.GATConv(8, 8), gnn.GCNConv(8, 8), build()])
    with pytest.warns(pa.UndefendedWarning, match=f"1 of 2 .*{reason}"):
        pa.robustify(model)


@pytest.mark.slow
def test_five_million_edges():
    x, edges = torch.randn(500_000, 16), torch.randint(500_000, (2, 5_000_000))
    with torch.no_grad():
        assert pa.robustify(gnn.GATConv(16, 8, heads=8))(x, edges).isfinite().all()


@each_layer
def test_the_default_is_the_setting_whose_gain_was_measured(kind):
    assert pa.status(pa.robustify(kind(8, 4))).config.penalty == pa.MCP(gamma=4)
