import functools

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv

import proattention as pa
from proattention._data.graphs.sources import synthetic

NODES = 120


def small_graph(masks=True):
    parts = synthetic(nodes=NODES, words=80)
    data = Data(
        x=torch.tensor(parts.features).float(),
        edge_index=torch.tensor(parts.edges),
        y=torch.tensor(parts.labels),
    ).coalesce()
    if masks:
        data.train_mask, data.test_mask = torch.arange(NODES) < 40, torch.arange(NODES) >= 40
    return data


class Net(nn.Module):
    def __init__(self, first=GATConv, **options):
        super().__init__()
        self.first, self.second = first(80, 8, **options), GATConv(8, 4)

    def forward(self, x, edge_index):
        self.hidden = self.first(x, edge_index).relu_()
        return self.second(self.hidden, edge_index)


@functools.cache
def _weights():
    torch.manual_seed(0)
    model, data = Net(), small_graph()
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(data.x, data.edge_index)[:40], data.y[:40]).backward()
        optimiser.step()
    return model.state_dict()


def fitted(kind=Net):
    model = kind()
    model.load_state_dict(_weights())
    return model


def run(model, data=None, attacks=None, **options):
    options = {"penalty": "mcp", "attack_steps": 3, "progress": False, "device": "cpu"} | options
    return pa.evaluate(model, small_graph() if data is None else data, attacks, **options)
