"""The built-in node classifiers. Each has two layers and 64 hidden units."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from .._ops.estimator import nonzero
from .._support.errors import import_extra

geometric = import_extra("torch_geometric.nn", "graphs", "Evaluating on a graph")
gcn_norm = geometric.conv.gcn_conv.gcn_norm

HIDDEN, HEADS = 64, 8
TEMPERATURE = 0.5


class TwoLayers(nn.Module):
    def __init__(
        self, first: nn.Module, activation: nn.Module, second: nn.Module, dropout: float
    ) -> None:
        super().__init__()
        self.first, self.activation, self.second = first, activation, second
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        hidden = self.activation(self.first(self._thin(x), edges))
        return self.second(self.dropout(hidden), edges)

    def _thin(self, x: Tensor) -> Tensor:
        if not x.is_sparse:
            return self.dropout(x)
        kept = self.dropout(x.values())
        return torch.sparse_coo_tensor(
            x.indices(), kept, x.shape, is_coalesced=True, check_invariants=False
        )


class EdgeBlind(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.linear(x)


class SoftMedianConv(geometric.MessagePassing):  # type: ignore[misc,name-defined]
    """A GCN layer that favours neighbours near their median (Geisler et al. 2021)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = self.linear(x)
        (sources, targets), weights = gcn_norm(edge_index, edge_weight, len(x), dtype=x.dtype)

        def total(values: Tensor) -> Tensor:
            return values.new_zeros(len(x), *values.shape[1:]).index_add_(0, targets, values)

        present, values = weights > 0, x.index_select(0, sources)
        medians = x.gather(0, median_nodes(x, sources[present], targets[present], weights[present]))
        far = torch.linalg.vector_norm(values - medians.index_select(0, targets), dim=1)
        far = far / (TEMPERATURE * math.sqrt(x.shape[1]))
        nearest = far.new_full((len(x),), math.inf)
        nearest.scatter_reduce_(0, targets[present], far.detach()[present], "amin")
        trusted = weights * (nearest[targets] - far).clamp(max=30).exp()
        scale = total(weights) / nonzero(total(trusted))
        return total(trusted[:, None] * values) * scale[:, None] + self.bias


@torch.no_grad()
def median_nodes(x: Tensor, sources: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """For each node and feature, the neighbour that holds the weighted median.

    Every node needs an incoming edge. NumPy sorts several times faster than torch on a CPU.
    """
    values = np.ascontiguousarray(x.T.float().cpu().numpy())
    source, target, weight = (x.cpu().numpy() for x in (sources, targets, weights.cpu().double()))
    ranks = np.empty(values.shape, dtype=np.int64)
    np.put_along_axis(ranks, values.argsort(axis=1), np.arange(len(x))[None], axis=1)
    totals = np.bincount(target, weight, len(x))
    halfway = totals.cumsum() - totals / 2
    offsets, chosen = target * len(x), np.empty_like(ranks)
    for feature, rank in enumerate(ranks):
        order = _order(offsets + rank[source], len(x) ** 2)  # by target, then by value
        chosen[feature] = source[order[weight[order].cumsum().searchsorted(halfway - 1e-9)]]
    return torch.from_numpy(chosen.T).to(x.device)


def _order(keys: np.ndarray, bound: int) -> np.ndarray:
    """`argsort`, by the much faster `sort` where each key has room for its position."""
    bits = len(keys).bit_length()
    if bound << bits >= 2**63:
        return keys.argsort()
    return np.sort(keys << bits | np.arange(len(keys))) & ((1 << bits) - 1)


def _attention(layer: type[nn.Module]) -> Callable[[int, int], nn.Module]:
    def build(features: int, classes: int) -> nn.Module:
        first = layer(features, HIDDEN // HEADS, heads=HEADS, dropout=0.6)
        return TwoLayers(first, nn.ELU(), layer(HIDDEN, classes, dropout=0.6), 0.6)

    return build


def _stack(layer: type[nn.Module]) -> Callable[[int, int], nn.Module]:
    def build(features: int, classes: int) -> nn.Module:
        return TwoLayers(layer(features, HIDDEN), nn.ReLU(), layer(HIDDEN, classes), 0.5)

    return build


NETWORKS = {
    "gat": _attention(geometric.GATConv),
    "gatv2": _attention(geometric.GATv2Conv),
    "gcn": _stack(geometric.GCNConv),
    "soft-median": _stack(SoftMedianConv),
    "mlp": _stack(EdgeBlind),
}
