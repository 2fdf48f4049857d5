"""PyTorch Geometric's attention layers: `GATConv`, `GATv2Conv` and `TransformerConv`.

`message` hands on each edge's value with its weight as one more feature, and `aggregate` takes the
robust mean. PyG's own hooks would be simpler, but `torch.compile` silently skips them.

The temperature acts right after the softmax. Whatever then scales an edge, as an attack or an
explainer does, stays linear, so an edge scaled to 0 keeps its gradient.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.adjust import along_heads
from .._ops.call import working_dtype
from .._ops.dispatch import Choice
from .._ops.sparse import aggregate_edges, tempered_edges
from . import patches
from .code import code_of
from .layer import Detection, Layer, active_layer

MECHANISM = "graph messages"

_SERVED = Choice("sparse", "attention over the edges of a graph")
Method = Callable[..., Tensor]


def examine(module: nn.Module) -> Detection | None:
    layers = sys.modules.get("torch_geometric.nn")  # nobody holds such a layer without it
    if layers is None:
        return None
    if not isinstance(module, layers.MessagePassing):
        pools = isinstance(module, (layers.AttentionalAggregation, layers.SoftmaxAggregation))
        return Detection("it pools by attention, which has no adapter") if pools else None
    kind = type(module)
    for known in (layers.GATConv, layers.GATv2Conv, layers.TransformerConv):
        if isinstance(module, known):
            if kind.message is not known.message or kind.aggregate is not known.aggregate:
                return Detection(f"it replaces the message or aggregate of {known.__name__}")
            if isinstance(module, layers.FusedGATConv):
                return Detection("it calls a fused kernel of its own")
            summed = isinstance(module.aggr_module, layers.SumAggregation)
            return Detection(None if summed else f"it aggregates by {module.aggr}, not by sum")
    if "softmax" in code_of(module).names and getattr(module, "attention", True) is not False:
        return Detection("of PyG's layers, GATConv, GATv2Conv and TransformerConv have an adapter")
    return None


def attach(module: nn.Module, layer: Layer) -> None:
    is_transformer = _is_transformer(module)
    patches.wrap_method(module, "message", _transformer_message if is_transformer else _gat_message)
    if not is_transformer:
        patches.wrap_method(module, "edge_update", _edge_update)
    patches.wrap_method(module, "explain_message", _explain_message)
    patches.wrap_method(module, "aggregate", _aggregate)


def tempers(module: nn.Module) -> bool:
    """Whether its softmax runs where the temperature is applied. A subclass may go around that."""
    return _is_transformer(module) or "edge_updater" in code_of(module).names


def _is_transformer(module: nn.Module) -> bool:
    return isinstance(module, sys.modules["torch_geometric.nn"].TransformerConv)


def _packed(values: Tensor, weights: Tensor) -> Tensor:
    return torch.cat((values, weights.unsqueeze(-1)), -1)


def _count_nodes(targets: Tensor, stated: int | None) -> int:
    if stated is not None:
        return stated
    return int(targets.max()) + 1 if targets.numel() else 0


def _tempered(layer: Layer, weights: Tensor, targets: Tensor, nodes: int | None) -> Tensor:
    settings = layer.settings_at()
    temperature = settings.adjustments.temperature
    if temperature is None:
        return weights
    settings.check_heads(weights.shape[1])
    nodes = _count_nodes(targets, nodes)
    return tempered_edges(weights[..., None], temperature, targets, nodes)[..., 0]


def _edge_update(module: Any, update: Method, /, **arguments: Any) -> Tensor:
    weights, layer = update(**arguments), active_layer(module)
    if layer is None:
        return weights
    return _tempered(layer, weights, arguments["index"], arguments.get("dim_size"))


def _gat_message(module: Any, message: Method, /, x_j: Tensor, alpha: Tensor) -> Tensor:
    return _packed(x_j, alpha) if active_layer(module) else message(x_j, alpha)


def _transformer_message(module: Any, message: Method, /, **arguments: Any) -> Tensor:
    plain, layer = message(**arguments), active_layer(module)
    if layer is None:
        return plain
    values = arguments["value_j"]
    if module.lin_edge is not None:
        values = values + module.lin_edge(arguments["edge_attr"]).view_as(values)
    # `message` leaves the weights in `_alpha`, as they were before its dropout.
    module._alpha = _tempered(layer, module._alpha, arguments["index"], arguments["size_i"])
    return _packed(values, nn.functional.dropout(module._alpha, module.dropout, module.training))


def _explain_message(module: Any, mask: Method, /, inputs: Tensor, **arguments: Any) -> Tensor:
    """An explainer's edge mask scales the weight, and must leave the value alone."""
    if not active_layer(module):
        return mask(inputs, **arguments)
    return _packed(inputs[..., :-1], mask(inputs[..., -1:], **arguments)[..., 0])


def _aggregate(
    module: Any, aggregate: Method, /, inputs: Tensor, index: Tensor, ptr: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:  # fmt: skip
    layer = active_layer(module)
    if layer is None:
        return aggregate(inputs, index, ptr, dim_size)
    layer.note_run(_SERVED)
    nodes = _count_nodes(index, dim_size)
    _report(layer, inputs, index, nodes)
    return aggregate_edges(layer.settings_at(), inputs[..., -1:], inputs[..., :-1], index, nodes)


def _report(layer: Layer, packed: Tensor, targets: Tensor, nodes: int) -> None:
    observe = layer.observer_at()
    if observe is None:
        return
    packed = packed.to(working_dtype(packed.dtype))
    plain = weights = packed[..., -1:]
    temperature = layer.settings_at().adjustments.temperature
    if temperature is not None:  # the plain weights are gone, but the inverse gives them back
        plain = tempered_edges(weights, 1 / along_heads(temperature, weights, 1), targets, nodes)
    observe(plain, weights, packed[..., :-1], targets)
