"""A search on real graphs that needs no gradient, so no defence can hide from it that way.

A flip mostly moves its two ends and their neighbours. One pass therefore tries hundreds of changes
that share no node, and credits each with what happened around it. A second pass checks the best.
"""

import torch
from torch import Tensor

from ._flips import NO_FLIPS, AttackContext, propose

NODES_PER_TRIAL = 4
WIDEST, NARROWEST = 0.5, 0.15  # the loss's unit, in usual margins: it ends near a count of errors
LOYALTY, LEAST_WORTH = 1.05, 0.01  # a held flip is only given up for a clearly better one


def swaps(context: AttackContext, start: Tensor = NO_FLIPS) -> Tensor:
    flips, logits = start, context.logits(start)
    best, least = flips, context.target.standing(logits)
    for step in range(context.steps):
        unit = context.usual_margin * WIDEST * (NARROWEST / WIDEST) ** (step / context.steps)
        losses = _losses(context, logits, unit)
        changed = _exchange(context, flips, _trials(context, logits, flips), losses, unit)
        outcome = context.logits(changed)
        if _losses(context, outcome, unit).sum() < losses.sum():
            flips, logits = changed, outcome
        if (standing := context.target.standing(outcome)) < least:
            best, least = changed, standing
    return best


def _losses(context: AttackContext, logits: Tensor, unit: float) -> Tensor:
    target = context.target
    lead = (target.margins(logits) / unit).tanh().nan_to_num(nan=-1.0)
    return torch.zeros(target.nodes).index_copy(0, target.victims, lead)


def _trials(context: AttackContext, logits: Tensor, flips: Tensor) -> Tensor:
    """Held flips to undo, edges to remove and edges to add, no two at the same node."""
    target = context.target
    count = max(target.nodes // NODES_PER_TRIAL, 8)
    keys = (
        context.some(flips, count // 3),
        context.some(target.edges, count // 8),
        propose(context, logits, flips, torch.ones(len(flips)), count * 2 // 3),
    )
    shuffled = context.some(torch.cat(keys).unique(), 2 * count)
    ends, turns = target.ends(shuffled), torch.arange(len(shuffled))
    first_at = torch.full((target.nodes,), len(shuffled))
    first_at.scatter_reduce_(0, ends.flatten(), turns.repeat(2), "amin")
    return shuffled[(first_at[ends] == turns).all(0)]


def _exchange(
    context: AttackContext, flips: Tensor, trials: Tensor, losses: Tensor, unit: float
) -> Tensor:
    """Make all the trials at once, and fill the budget with those that are worth most."""
    held, untouched = torch.isin(trials, flips), flips[~torch.isin(flips, trials)]
    tried = torch.cat((untouched, trials[~held]))
    harm = losses - _losses(context, context.logits(tried), unit)
    credit = _credit(harm, context.target.ends(trials), context.target.flipped(tried))
    worth = torch.where(held, LEAST_WORTH - LOYALTY * credit, credit)
    room = min(context.budget - len(untouched), int((worth > 0).sum()))
    return torch.cat((untouched, trials[worth.topk(room).indices]))


def _credit(harm: Tensor, ends: Tensor, edges: Tensor) -> Tensor:
    """The harm at each trial's ends, plus a fair share of that at the nodes next to them."""
    sources, targets = edges
    touched = torch.zeros_like(harm).index_fill(0, ends.flatten(), 1)
    causes = torch.zeros_like(harm).index_add(0, targets, touched[sources])
    shares = harm * (1 - touched) / causes.clamp(min=1)
    return harm.index_add(0, sources, shares[targets])[ends].sum(0)
