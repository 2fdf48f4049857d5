"""PyTorch Geometric's attention layers: `GATConv`, `GATv2Conv` and `TransformerConv`.

`message` hands on each edge's value with its weight as one more feature, and `aggregate` takes the
robust mean. PyG's own hooks would be simpler, but `torch.compile` silently skips them.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.dispatch import Choice
from .._ops.sparse import aggregate_edges
from . import patches
from .code import code_of
from .layer import LAYER_ATTRIBUTE, Finding, Layer

MECHANISM = "graph messages"

_SERVED = Choice("sparse", "attention over the edges of a graph")
Method = Callable[..., Tensor]


def examine(module: nn.Module) -> Finding | None:
    layers = sys.modules.get("torch_geometric.nn")  # nobody holds such a layer without it
    if layers is None:
        return None
    if not isinstance(module, layers.MessagePassing):
        pools = isinstance(module, (layers.AttentionalAggregation, layers.SoftmaxAggregation))
        return Finding("it pools by attention, which has no adapter") if pools else None
    kind = type(module)
    for known in (layers.GATConv, layers.GATv2Conv, layers.TransformerConv):
        if isinstance(module, known):
            if kind.message is not known.message or kind.aggregate is not known.aggregate:
                return Finding(f"it replaces the message or aggregate of {known.__name__}")
            if isinstance(module, layers.FusedGATConv):
                return Finding("it calls a fused kernel of its own")
            summed = isinstance(module.aggr_module, layers.SumAggregation)
            return Finding(None if summed else f"it aggregates by {module.aggr}, not by sum")
    if "softmax" in code_of(module).names and getattr(module, "attention", True) is not False:
        return Finding("of PyG's layers, GATConv, GATv2Conv and TransformerConv have an adapter")
    return None


def attach(module: nn.Module, layer: Layer) -> None:
    is_transformer = isinstance(module, sys.modules["torch_geometric.nn"].TransformerConv)
    patches.wrap_method(module, "message", _transformer_message if is_transformer else _gat_message)
    patches.wrap_method(module, "explain_message", _explain_message)
    patches.wrap_method(module, "aggregate", _aggregate)


def _active(module: nn.Module) -> Layer | None:
    layer = getattr(module, LAYER_ATTRIBUTE, None)
    return None if layer is None or layer.pauses else layer


def _packed(values: Tensor, weights: Tensor) -> Tensor:
    return torch.cat((values, weights.unsqueeze(-1)), -1)


def _gat_message(module: Any, message: Method, /, x_j: Tensor, alpha: Tensor) -> Tensor:
    return _packed(x_j, alpha) if _active(module) else message(x_j, alpha)


def _transformer_message(module: Any, message: Method, /, **arguments: Any) -> Tensor:
    plain = message(**arguments)
    if not _active(module):
        return plain
    values = arguments["value_j"]
    if module.lin_edge is not None:
        values = values + module.lin_edge(arguments["edge_attr"]).view_as(values)
    # `message` leaves the weights in `_alpha`, as they were before its dropout.
    return _packed(values, nn.functional.dropout(module._alpha, module.dropout, module.training))


def _explain_message(module: Any, mask: Method, /, inputs: Tensor, **arguments: Any) -> Tensor:
    """An explainer's edge mask scales the weight, and must leave the value alone."""
    if not _active(module):
        return mask(inputs, **arguments)
    return _packed(inputs[..., :-1], mask(inputs[..., -1:], **arguments)[..., 0])


def _aggregate(
    module: Any, aggregate: Method, /, inputs: Tensor, index: Tensor, ptr: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:  # fmt: skip
    layer = _active(module)
    if layer is None:
        return aggregate(inputs, index, ptr, dim_size)
    if not torch.compiler.is_compiling():
        layer.choice = _SERVED
    if dim_size is None:
        dim_size = int(index.max()) + 1 if index.numel() else 0
    return aggregate_edges(layer.settings, inputs[..., -1:], inputs[..., :-1], index, dim_size)
