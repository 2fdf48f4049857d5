"""Let a PyTorch Geometric model run on edges that are only partly there.

An attention layer then weights each exp(logit) by its edge's weight. An edge of weight 0 changes
nothing and still has its true gradient, which is how an attack learns what to add.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.estimator import nonzero

_UNDERFLOW = 1e-20


class WeightedEdges:
    """A model as `f(x, edges, weights)`. It changes the model for good, so give it a copy."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.unreached: list[str] = []  # layers that pass messages and cannot weight them
        self._given: tuple[Tensor, Tensor, int] | None = None
        self._edges_in_layer = torch.empty(2, 0)
        for name, module in model.named_modules():
            if not self._reach(module):
                self.unreached.append(f"{name or 'the model'} ({type(module).__name__})")

    def __call__(self, x: Tensor, edges: Tensor, weights: Tensor | None = None) -> Any:
        self._given = None if weights is None else (edges, weights, len(x))
        try:
            return self.model(x, edges)
        finally:
            self._given = None

    def _reach(self, module: Any) -> bool:
        layers = sys.modules["torch_geometric.nn"]
        if not isinstance(module, layers.MessagePassing):
            return True
        if isinstance(module, (layers.GATConv, layers.GATv2Conv)):
            module.edge_updater = partial(self._attend, module.edge_updater)
        elif isinstance(module, layers.TransformerConv):
            module.register_propagate_forward_pre_hook(self._note_edges)
            module.register_message_forward_hook(self._scale_messages)
        elif "edge_weight" in inspect.signature(module.forward).parameters:
            module.forward = partial(self._pass_weights, module.forward)
        else:
            return False
        return True

    def _weights_of(self, edges: Tensor) -> Tensor:
        """The weights of the edges that a layer sees. Those that the model added weigh 1."""
        assert self._given is not None
        given, weights, nodes = self._given
        if torch.equal(edges[:, : len(weights)], given):
            return nn.functional.pad(weights, (0, edges.shape[1] - len(weights)), value=1.0)
        known, order = (given[0] * nodes + given[1]).sort()
        wanted = edges[0] * nodes + edges[1]
        places = torch.searchsorted(known, wanted).clamp(max=len(known) - 1)
        return torch.where(known[places] == wanted, weights[order[places]], 1.0)

    def _attend(self, attend: Callable[..., Tensor], edges: Tensor, **arguments: Any) -> Tensor:
        alpha = attend(edges, **arguments)
        if self._given is None:
            return alpha
        weights = self._weights_of(edges)[:, None]
        total = _totals(alpha * weights, edges[1])
        if ((total < _UNDERFLOW) & (weights > 0)).any():  # an absent edge took the whole softmax
            precise = attend(edges, **{name: _double(each) for name, each in arguments.items()})
            total = _totals(precise * weights, edges[1])
            return (precise * weights / nonzero(total)).to(alpha.dtype)
        return (alpha * weights / nonzero(total)).to(alpha.dtype)

    def _note_edges(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self._edges_in_layer = inputs[0]

    def _scale_messages(self, module: Any, inputs: tuple[Any, ...], messages: Tensor) -> Tensor:
        if self._given is None:
            return messages
        edges = self._edges_in_layer
        weights = self._weights_of(edges)[:, None]
        scale = (weights / nonzero(_totals(module._alpha * weights, edges[1])))[..., None]
        if messages.shape[-1] == module.out_channels:
            return messages * scale.to(messages.dtype)
        # A defended layer hands on each value with its weight as one more feature.
        return torch.cat((messages[..., :-1], messages[..., -1:] * scale.to(messages.dtype)), -1)

    def _pass_weights(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._given is None:
            return forward(*args, **kwargs)
        call = inspect.signature(forward).bind(*args, **kwargs)
        weights = self._weights_of(call.arguments["edge_index"])
        own = call.arguments.get("edge_weight")
        call.arguments["edge_weight"] = weights if own is None else weights * own
        return forward(*call.args, **call.kwargs)


def _totals(weights: Tensor, targets: Tensor) -> Tensor:
    """For each edge, the sum over all edges that lead to the same node."""
    nodes = int(targets.max()) + 1 if len(targets) else 0
    sums = weights.new_zeros(nodes, weights.shape[1]).index_add_(0, targets, weights)
    return sums.index_select(0, targets)


def _double(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_double, argument))
    return argument.double() if isinstance(argument, Tensor) else argument
