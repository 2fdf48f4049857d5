"""The robust mean over each node's incoming edges. Time and memory are linear in the edges."""

import torch
from torch import Tensor

from .._settings import Settings
from .call import coefficient_table, working_dtype
from .estimator import nonzero, trust


def aggregate_edges(
    settings: Settings, weights: Tensor, values: Tensor, targets: Tensor, nodes: int
) -> Tensor:
    """From weights (edges, heads, 1) and values (edges, heads, size) to (nodes, heads, size).

    `targets` holds the node that each edge leads to. A node without edges gives zeros.
    """
    settings.check_heads(values.shape[1])
    given, dtype = values.dtype, working_dtype(values.dtype)
    weights, values = weights.to(dtype), values.to(dtype)
    if settings.steps == 0:
        return _sum(weights * values, targets, nodes).to(given)
    if settings.gradient != "plain":
        return _estimate(settings, weights, values, targets, nodes).to(given)
    plain = _sum(weights * values, targets, nodes)
    robust = _estimate(settings, weights.detach(), values.detach(), targets, nodes)
    return (robust + (plain - plain.detach())).to(given)


def _estimate(
    settings: Settings, weights: Tensor, values: Tensor, targets: Tensor, nodes: int
) -> Tensor:
    def mean(weights: Tensor) -> Tensor:
        return _sum(weights * values, targets, nodes) / nonzero(_sum(weights, targets, nodes))

    values = values.contiguous()  # they are read twice in every step
    table = coefficient_table(settings.coefficients, values)[..., 0]
    centre = mean(weights)
    for _ in range(settings.steps):
        offset = values - centre.index_select(0, targets)
        trusted = trust(torch.linalg.vector_norm(offset, dim=-1, keepdim=True), table)
        del offset  # as large as the values
        target = mean(weights * (trusted.detach() if settings.gradient == "detached" else trusted))
        centre = torch.lerp(centre, target, table[-1])
    return centre * _sum(weights, targets, nodes)


def _sum(x: Tensor, targets: Tensor, nodes: int) -> Tensor:
    index = targets.view(-1, 1, 1).expand_as(x)
    return x.new_zeros(nodes, *x.shape[1:]).scatter_add_(0, index, x)
