import dataclasses

import pytest
import torch
from torch_geometric.nn import GCNConv

from proattention._data.graphs import read_graph
from proattention._models import networks as _networks
from proattention._models.networks import SoftMedianConv, median_nodes
from proattention._tasks.graph.splits import random_split, trained
from tests.evaluation.graph.samples import NODES, small_graph

CPU = torch.device("cpu")


def test_the_weighted_median_has_at_most_half_the_weight_on_either_side():
    torch.manual_seed(0)
    x, targets = torch.randn(9, 4), torch.arange(9).repeat(5)
    sources, weights = torch.randint(9, (45,)), torch.rand(45)
    offsets = x[sources] - x.gather(0, median_nodes(x, sources, targets, weights))[targets]
    for node in range(9):
        own, offset = weights[targets == node, None], offsets[targets == node]
        assert (offset == 0).any(0).all()
        for side in (offset < 0, offset > 0):
            assert ((own * side).sum(0) <= own.sum() / 2).all()


def test_soft_median_ignores_an_outlier_and_is_a_gcn_when_hot(monkeypatch):
    layer, gcn = SoftMedianConv(1, 1), GCNConv(1, 1)
    for linear in (layer.linear, gcn.lin):
        torch.nn.init.ones_(linear.weight)
    edges = torch.tensor([(i, j) for i in range(4) for j in range(4) if i != j]).T
    x = torch.tensor([[1.0], [1.0], [1.0], [500.0]])
    torch.testing.assert_close(layer(x, edges), torch.ones(4, 1))
    monkeypatch.setattr(_networks, "TEMPERATURE", 1e12)
    torch.testing.assert_close(layer(x, edges), gcn(x, edges))


def test_splits_are_stratified_and_disjoint():
    graph = read_graph(small_graph())
    split = random_split(graph, 0)
    assert sorted(torch.cat(split).tolist()) == list(range(NODES))
    assert graph.labels[split.train].bincount().tolist() == [3] * 4
    assert not torch.equal(split.train, random_split(graph, 1).train)


@pytest.mark.parametrize("name", ["gat", "soft-median"])
def test_training_never_reads_a_test_label_and_mends_its_cache(name, tmp_path):
    graph, cache = read_graph(small_graph()), tmp_path / "model.safetensors"
    split, state = random_split(graph, 0), torch.get_rng_state()
    first = trained(name, graph, split, 0, CPU, cache)
    cache.write_bytes(cache.read_bytes()[:100])
    blanked = dataclasses.replace(graph, labels=graph.labels.index_fill(0, split.test, 0))
    second = trained(name, blanked, split, 0, CPU, cache)
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    assert cache.stat().st_size > 100
    assert torch.equal(state, torch.get_rng_state())
