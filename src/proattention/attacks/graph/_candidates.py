"""Edges worth trying. Few of all pairs of nodes can be scored, so they are not drawn evenly."""

import math

import torch
from torch import Tensor

from ._flips import AttackContext

_LEAST = 1e-4  # no pair is ruled out


def propose(
    context: AttackContext, logits: Tensor, held: Tensor, amounts: Tensor, count: int
) -> Tensor:
    """About `count` keys, given the logits with the keys `held` flipped by these amounts.

    Most join a victim that is near falling to a node of the class it would fall into. The rest
    join it to any node, or move one end of a held edge to another node of the same class.
    """
    target, share = context.target, max(count // 4, 1)
    classes, rivals = context.clean.argmax(1), logits.argmax(1)
    own = target.labels[:, None]
    rivals[target.victims] = logits[target.victims].scatter(1, own, -math.inf).argmax(1)
    frail, ends = _frailty(context, logits), target.ends(held)
    used = torch.zeros(target.nodes).index_add_(0, ends.flatten(), amounts.repeat(2))

    first, second, third = _draw(context, frail, 3 * share).view(3, share)
    keys = [
        target.keys(first, _draw_in_class(context, frail, classes, rivals[first])),
        target.keys(second, _draw_in_class(context, used**2 + 0.01, classes, rivals[second])),
        target.keys(third, _draw(context, frail + frail.mean(), share)),
    ]
    if len(held):
        ends = ends[:, _draw(context, amounts, share)]
        kept, moved = torch.where(context.uniform(share) < 0.5, ends, ends.flip(0))
        appeal = frail + frail.mean() * (0.2 + used)
        keys.append(target.keys(kept, _draw_in_class(context, appeal, classes, classes[moved])))
    return torch.cat(keys)


def _frailty(context: AttackContext, logits: Tensor) -> Tensor:
    """High for a victim that still stands, by a small margin, and has few neighbours."""
    target = context.target
    lead = (target.margins(logits) / context.usual_margin).nan_to_num(nan=-1.0)
    frail = torch.zeros(target.nodes)
    frail[target.victims] = (1.02 - lead.tanh() ** 2) * torch.where(lead > -0.1, 1.0, 0.2)
    degrees = torch.bincount(target.pairs.flatten(), minlength=target.nodes)
    return frail / (degrees + 1) + _LEAST * frail.mean()


def _draw(context: AttackContext, weights: Tensor, count: int) -> Tensor:
    reach = weights.double().cumsum(0)
    return torch.searchsorted(reach, context.uniform(count) * reach[-1]).clamp(max=len(reach) - 1)


def _draw_in_class(
    context: AttackContext, weights: Tensor, classes: Tensor, wanted: Tensor
) -> Tensor:
    """A node of each wanted class, or of another if no node has it."""
    order, weights = classes.argsort(stable=True), weights.double()
    totals = torch.bincount(classes, weights, minlength=context.clean.shape[1])
    points = totals.cumsum(0)[wanted] - context.uniform(len(wanted)) * totals[wanted]
    return order[torch.searchsorted(weights[order].cumsum(0), points).clamp(max=len(order) - 1)]
