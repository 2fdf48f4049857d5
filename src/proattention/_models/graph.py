"""A node classifier as a function of the edges. It runs on a copy of the user's model."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from .._adapters.edge_weights import WeightedEdges
from .._support.errors import InputError, import_extra
from .networks import geometric


def frozen_copy(model: nn.Module) -> nn.Module:
    """A frozen copy that remembers no graph."""
    attributes = (value for module in model.modules() for value in vars(module).values())
    # A model may have kept an activation from training, which refuses to be copied.
    kept = {id(x): x.detach() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    frozen = copy.deepcopy(model, kept).eval().requires_grad_(False)
    for module in frozen.modules():
        if isinstance(module, geometric.MessagePassing) and getattr(module, "cached", False):
            stale = {name: None for name in vars(module) if name.startswith("_cached")}
            vars(module).update(stale, cached=False)
    return frozen


class GraphClassifier:
    """From edges and their weights to logits. It takes the model over, so give it a copy."""

    def __init__(self, model: nn.Module, features: Tensor) -> None:
        self.model = model.to(features.device)
        dtypes = (each.dtype for each in model.parameters() if each.is_floating_point())
        self.features = features.to(next(dtypes, features.dtype))
        for module in model.modules():
            if isinstance(module, (nn.Linear, geometric.Linear)):
                vars(module)["forward"] = partial(self._remembered, module.forward, [])
        self.weighted = WeightedEdges(_TakesData(model) if _takes_data(model) else model)

    def __call__(self, graph: tuple[Tensor, Tensor | None]) -> Tensor:
        (edges, weights), x = graph, self.features
        logits = self.weighted(x, edges.to(x.device), None if weights is None else weights.to(x))
        if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(x):
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(f"the model must return a row of logits for each node; got {got}")
        return logits.float().cpu()

    def _remembered(self, forward: Callable[..., Tensor], kept: list[Tensor], x: Tensor) -> Tensor:
        """The first layer's product with the features is the same on every graph."""
        if x is not self.features:
            return forward(x)
        if not kept:
            kept.append(forward(x))
        return kept[0].clone()

    def afresh(self, graph: tuple[Tensor, None]) -> Tensor:
        """A pass as a user would pay for it, with nothing remembered."""
        return self.weighted(self.features.detach(), graph[0].to(self.features.device)).cpu()


def _takes_data(model: nn.Module) -> bool:
    kinds = [each.kind for each in inspect.signature(model.forward).parameters.values()]
    return kinds == [inspect.Parameter.POSITIONAL_OR_KEYWORD]


class _TakesData(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, edges: Tensor) -> Any:
        data = import_extra("torch_geometric.data", "graphs", "Evaluating on a graph")
        return self.model(data.Data(x=x, edge_index=edges))
