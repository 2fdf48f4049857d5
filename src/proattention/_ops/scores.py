"""From query-key products to attention weights, for a whole call or one tile of it."""

import math

import torch
from torch import Tensor

from .call import Call, hiding_level
from .estimator import nonzero


def capped_scores(call: Call) -> Tensor:
    """Scaled and soft-capped query-key products. Keys must have as many heads as queries, or 1."""
    scores = (call.query * call.scale) @ call.key.mT
    return scores if call.softcap is None else call.softcap * torch.tanh(scores / call.softcap)


def softmax_weights(scores: Tensor, call: Call) -> Tensor:
    """Bias, masks and softmax. A row that sees no key is all zeros; a sink takes its share."""
    if call.bias is not None:
        hidden = call.bias <= hiding_level(call.bias.dtype)
        scores = (scores + call.bias.to(scores.dtype)).masked_fill(hidden, -math.inf)
    if call.keep is not None:
        scores = scores.masked_fill(~call.keep, -math.inf)
    query = torch.arange(scores.shape[-2], device=scores.device)[:, None]
    key = torch.arange(scores.shape[-1], device=scores.device)
    if call.first_diagonal is not None:
        scores = scores.masked_fill(key < query + call.first_diagonal, -math.inf)
    if call.last_diagonal is not None:
        scores = scores.masked_fill(key > query + call.last_diagonal, -math.inf)
    if scores.shape[-1] == 0:
        return scores
    top = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(scores.dtype).min)
    if call.sinks is None:
        weights = (scores - top).exp()
        return weights / nonzero(weights.sum(-1, keepdim=True))
    sinks = call.sinks.to(scores.dtype)[:, None, None]
    top = torch.maximum(top, sinks.detach())
    weights = (scores - top).exp()
    return weights / nonzero(weights.sum(-1, keepdim=True) + (sinks - top).exp())
