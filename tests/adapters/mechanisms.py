"""One small model with four heads for each way in which attention is reached."""

import pytest
import torch
from torch import nn

from tests.adapters.models import Fused, Spelled, encoder, text, tiny, vectors

PER_HEAD = {
    "temperature": [2.0, 0.5, 1.0, 3.0],
    "output_gain": [1.5, 1.0, 0.25, 0.5],
    "damping": [1.0, 0.5, -0.5, 0.0],
}
ADJUSTED = tuple(PER_HEAD)
_TEXT = ("bert", "albert", "deberta-v2", "llama")
_GRAPH = {"gat": "GATConv", "gatv2": "GATv2Conv", "graph-transformer": "TransformerConv"}
KINDS = (*_TEXT, "vit", "fused", "spelled", "encoder", "multi-head", *_GRAPH)


def example(kind):
    """The model, a function that runs it, and the per-head settings that it can take."""
    model, run = _graph(kind) if kind in _GRAPH else _dense(kind)
    undamped = kind == "llama" or kind in _GRAPH
    return model, run, {k: v for k, v in PER_HEAD.items() if not (undamped and k == "damping")}


def _dense(kind):
    if kind in _TEXT:
        return tiny(kind), lambda model: model(**text())[0]
    if kind == "vit":
        pixels = vectors(6).view(2, 3, 8, 8)
        return tiny("vit", image_size=8, patch_size=4), lambda model: model(pixels)[0]
    if kind == "multi-head":
        torch.manual_seed(0)
        model = nn.MultiheadAttention(32, 4, batch_first=True).eval()
        return model, lambda model: model(*[2 * vectors()] * 3)[0]
    model = {"fused": Fused, "spelled": Spelled, "encoder": encoder}[kind]()
    return model, lambda model: model(vectors().to(next(model.parameters())))


def _graph(kind):
    layers = pytest.importorskip("torch_geometric.nn")
    torch.manual_seed(0)
    model = getattr(layers, _GRAPH[kind])(32, 8, heads=4).eval()
    edges = torch.randint(9, (2, 40))
    return model, lambda model: model(vectors(9)[0].to(next(model.parameters())), edges)
