"""The robust mean over each node's incoming edges. Time and memory are linear in the edges."""

import math

import torch
from torch import Tensor

from .._settings import Adjustment
from .adjust import along_heads, finite_logs, with_gain
from .call import table_of, working_dtype
from .estimator import nonzero, trust
from .learnable import AnySettings


def tempered_edges(weights: Tensor, temperature: Adjustment, targets: Tensor, nodes: int) -> Tensor:
    """Weights (edges, heads, 1) to the power of 1 / temperature. Sums and zeros are kept."""
    logs, absent = finite_logs(weights)
    logs = (logs / along_heads(temperature, logs, 1)).masked_fill(absent, -math.inf)
    top = logs.new_full((nodes, *logs.shape[1:]), torch.finfo(logs.dtype).min)
    top = top.scatter_reduce(0, targets.view(-1, 1, 1).expand_as(logs), logs.detach(), "amax")
    powers = (logs - top.index_select(0, targets)).exp()
    mass = sum_by_node(weights.to(logs.dtype), targets, nodes)
    scale = mass / nonzero(sum_by_node(powers, targets, nodes))
    return (powers * scale.index_select(0, targets)).to(weights.dtype)


def aggregate_edges(
    settings: AnySettings, weights: Tensor, values: Tensor, targets: Tensor, nodes: int
) -> Tensor:
    """From weights (edges, heads, 1) and values (edges, heads, size) to (nodes, heads, size).

    `targets` holds the node that each edge leads to. A node without edges gives zeros. The weights
    must be tempered already.
    """
    settings.check_heads(values.shape[1])
    given, dtype = values.dtype, working_dtype(values.dtype)
    weights, values = weights.to(dtype), values.to(dtype)
    if settings.steps == 0:
        output = sum_by_node(weights * values, targets, nodes)
    elif settings.gradient != "plain":
        output = _estimate(settings, weights, values, targets, nodes)
    else:
        plain = sum_by_node(weights * values, targets, nodes)
        robust = _estimate(settings, weights.detach(), values.detach(), targets, nodes)
        output = robust + (plain - plain.detach())
    return with_gain(output, settings.adjustments, trailing=1).to(given)


def _estimate(
    settings: AnySettings, weights: Tensor, values: Tensor, targets: Tensor, nodes: int
) -> Tensor:
    def mean(weights: Tensor) -> Tensor:
        total = sum_by_node(weights * values, targets, nodes)
        return total / nonzero(sum_by_node(weights, targets, nodes))

    unit = _unit(values)
    values = (values / unit).contiguous()  # they are read twice in every step
    table = table_of(settings, values)[..., 0]
    centre = mean(weights)
    for _ in range(settings.steps):
        offset = values - centre.index_select(0, targets)
        distance = torch.linalg.vector_norm(offset, dim=-1, keepdim=True) * unit
        trusted = trust(distance, table, settings.function)
        del offset  # as large as the values
        target = mean(weights * (trusted.detach() if settings.gradient == "detached" else trusted))
        centre = torch.lerp(centre, target, table[-1])
    return centre * (sum_by_node(weights, targets, nodes) * unit)


def _unit(values: Tensor) -> Tensor | float:
    """1, unless the values are so large that their squares would overflow float32."""
    if values.numel() == 0:
        return 1.0
    return (values.detach().abs().nan_to_num_(0, 0).amax() * 1e-17).clamp(min=1)


def sum_by_node(x: Tensor, targets: Tensor, nodes: int) -> Tensor:
    index = targets.view(-1, 1, 1).expand_as(x)
    return x.new_zeros(nodes, *x.shape[1:]).scatter_add_(0, index, x)
