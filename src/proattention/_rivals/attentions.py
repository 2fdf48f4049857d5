"""The formulas, for encoders. Tensors are (batch, heads, tokens, size)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import elu, normalize, scaled_dot_product_attention

TINY = 1e-6
FOCUS = 3  # the power in focused linear attention
HUBER_THRESHOLD = 0.2  # of a distance in the kernel's space
SUBSETS, SUBSET_SHARE = 5, 0.9
MASKED = -1e30  # a score; finite, so that a row of nothing but padding gives no NaN


class Heads(NamedTuple):
    """What one layer attends with."""

    query: Tensor
    key: Tensor
    value: Tensor
    real: Tensor  # (batch, 1, tokens, 1): 1 for a token and 0 for padding
    scale: float
    dropout: float = 0.0
    training: bool = False
    previous_value: Tensor | None = None  # of the layer before, if the attention asks for it
    generators: Sequence["np.random.Generator"] = ()  # one for each row, likewise


class Attention(NamedTuple):
    attend: Callable[[Heads], Tensor]
    title: str
    looks_back: bool = False
    random: bool = False


def linear(heads: Heads) -> Tensor:
    """Katharopoulos et al. 2020."""
    return _by_features(elu(heads.query) + 1, elu(heads.key) + 1, heads)


def focused_linear(heads: Heads) -> Tensor:
    """The focused feature map of Han et al. 2023 (FLatten), without their learned additions."""
    return _by_features(_focused(heads.query), _focused(heads.key), heads)


def robust_kde(heads: Heads) -> Tensor:
    """Han et al. 2023: regression by two density estimates, each with Huber weights."""
    key = normalize(heads.key, dim=-1)
    marginal = _density_weights(key, heads)
    joint = _density_weights(torch.cat([key, heads.value], dim=-1), heads)
    # Padding has no weight, and a 1 in its place keeps the logarithm and the ratio finite.
    marginal = marginal + (1 - heads.real)
    weighted = heads._replace(key=key, value=heads.value * joint / marginal)
    return _softmax(weighted, 2 * heads.scale, marginal.log())


def median_of_means(heads: Heads) -> Tensor:
    """Han et al. 2023: attend to the one of several random subsets whose density is the median."""
    key = normalize(heads.key, dim=-1)
    subsets = _subsets(heads).expand(-1, key.shape[1], -1, -1)
    # A key's log kernel, summed over queries, up to terms that are the same for every subset.
    closeness = key @ (heads.query * heads.real).sum(2, keepdim=True).mT
    median = (subsets @ closeness).argsort(dim=2, stable=True)[:, :, SUBSETS // 2, None]
    chosen = subsets.take_along_dim(median, dim=2).mT
    return _softmax(heads._replace(key=key, real=chosen), 2 * heads.scale)


def elliptical(heads: Heads) -> Tensor:
    """Nielsen et al. 2024: stretch the queries along the axes in which the values changed most."""
    if heads.previous_value is None:
        return _softmax(heads, heads.scale)
    change = ((heads.value - heads.previous_value).abs() * heads.real).sum(2, keepdim=True)
    metric = change / change.amax(-1, keepdim=True).clamp_min(TINY)
    # The authors train with it held constant. An attacker gets the true gradient.
    metric = metric.detach() if heads.training else metric
    return _softmax(heads._replace(query=heads.query * metric), heads.scale)


ATTENTIONS = {
    "linear": Attention(linear, "linear attention"),
    "focused-linear": Attention(focused_linear, "focused linear attention"),
    "robust-kde": Attention(robust_kde, "robust KDE attention"),
    "median-of-means": Attention(median_of_means, "median-of-means attention", random=True),
    "elliptical": Attention(elliptical, "elliptical attention", looks_back=True),
}


def _by_features(query: Tensor, key: Tensor, heads: Heads) -> Tensor:
    """Keys meet values first, so that nothing has a size of tokens x tokens."""
    key = key * heads.real
    return query @ (key.mT @ heads.value) / (query @ key.sum(2, keepdim=True).mT + TINY)


def _focused(x: Tensor) -> Tensor:
    """Sharpen each token's direction and keep its length, both taken over all heads."""
    x = x.relu() + TINY
    axes = (1, 3)
    sharp = (x / x.amax(axes, keepdim=True)) ** FOCUS  # scaled, or the powers would underflow
    length, sharp_length = (torch.linalg.vector_norm(y, 2, axes, keepdim=True) for y in (x, sharp))
    return sharp * (length / sharp_length)


def _density_weights(points: Tensor, heads: Heads) -> Tensor:
    """Less weight for the points that lie far from the mean in the kernel's space."""
    squares = points.square().sum(-1, keepdim=True)
    gram = (-heads.scale * (squares + squares.mT - 2 * points @ points.mT).clamp_min(0)).exp()
    uniform = heads.real / heads.real.sum(2, keepdim=True).clamp_min(1)
    density = gram @ uniform
    squared_distance = 1 - 2 * density + (uniform * density).sum(2, keepdim=True)
    weights = heads.real * squared_distance.clamp_min(HUBER_THRESHOLD**2).rsqrt()
    return weights / weights.sum(2, keepdim=True).clamp_min(TINY)


def _subsets(heads: Heads) -> Tensor:
    """(batch, 1, subsets, tokens): 1 for the members. Padding takes no part in the draw."""
    real = heads.real[:, 0, :, 0].cpu().numpy()
    members = np.zeros((len(real), 1, SUBSETS, real.shape[1]), dtype=np.float32)
    for row, generator in enumerate(heads.generators):
        places = np.flatnonzero(real[row])
        shuffled = generator.random((SUBSETS, len(places))).argsort(axis=1)
        picked = places[shuffled[:, : max(1, int(SUBSET_SHARE * len(places)))]]
        np.put_along_axis(members[row, 0], picked, 1, axis=1)
    return torch.from_numpy(members).to(heads.real)


def _softmax(heads: Heads, scale: float, log_weights: Tensor | float = 0) -> Tensor:
    """Between unit keys, the authors' Gaussian kernel is a softmax at twice the usual scale."""
    bias = ((1 - heads.real) * MASKED + log_weights).mT
    return scaled_dot_product_attention(
        heads.query, heads.key, heads.value, bias, heads.dropout, scale=scale
    )
