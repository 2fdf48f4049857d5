"""Projected gradient descent on edges (Xu et al. 2019), over a changing set of candidates.

Each step scores every edge of the graph, every pair that is partly flipped, and fresh proposals at
weight 0. So a step costs about as much as a pass over the graph, and not the square of its nodes.
"""

import math

import torch
from torch import Tensor

from ._flips import NO_FLIPS, AttackContext, propose

STEP_SIZE, LONGEST_STEP = 2.0, 3.0
SHARPENING = 0.2
CHECK_EVERY, DRAWS = 5, 10
UNIT = 0.7  # of the loss, in usual margins


def pgd(context: AttackContext) -> Tensor:
    target, logits = context.target, context.clean
    keys, amounts = NO_FLIPS, torch.zeros(0)
    best = _Best(context)
    for step in range(context.steps):
        fresh = propose(context, logits, keys, amounts, max(target.nodes, context.budget))
        keys, places = torch.cat((keys, target.edges, fresh)).unique(return_inverse=True)
        amounts = torch.zeros(len(keys)).index_copy(0, places[: len(amounts)], amounts)
        logits, pull = _pull(context, keys, amounts)
        # Half an edge does more than half the harm. Favouring large amounts keeps the search
        # from relying on fractions that no real graph has.
        sharpened = amounts * (1 + SHARPENING * step / context.steps)
        amounts = project(sharpened + STEP_SIZE / math.sqrt(step + 1) * pull, context.budget)
        keys, amounts = keys[amounts > 0], amounts[amounts > 0]
        if (context.steps - 1 - step) % CHECK_EVERY == 0:
            best.offer(keys, amounts)
    for _ in range(DRAWS):
        best.offer(keys, amounts / context.uniform(len(keys)))
    return best.flips


@torch.enable_grad()
def _pull(context: AttackContext, keys: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the way down the loss, scaled so that a faint gradient moves as far."""
    amounts = amounts.clone().requires_grad_()
    logits = context.classify(*context.target.relaxed(keys, amounts))
    loss = (context.target.margins(logits) / (UNIT * context.usual_margin)).tanh().sum()
    pull = -torch.autograd.grad(loss, amounts)[0].nan_to_num(0.0)
    strongest = pull.topk(min(context.budget, len(pull))).values
    if not (strongest > 0).any():
        return logits.detach(), torch.zeros_like(pull)
    pull = pull / strongest[strongest > 0].median()
    return logits.detach(), pull.clamp(-LONGEST_STEP, LONGEST_STEP)


def project(amounts: Tensor, budget: int) -> Tensor:
    """The nearest amounts from 0 to 1 whose sum is within the budget."""
    if amounts.clamp(0, 1).sum() <= budget:
        return amounts.clamp(0, 1)
    low, high = 0.0, float(amounts.max())
    for _ in range(25):
        middle = (low + high) / 2
        too_much = (amounts - middle).clamp(0, 1).sum() > budget
        low, high = (middle, high) if too_much else (low, middle)
    return (amounts - high).clamp(0, 1)


class _Best:
    """The most harmful real graph so far."""

    def __init__(self, context: AttackContext) -> None:
        self.context, self.flips = context, NO_FLIPS
        self.standing = context.target.standing(context.clean)

    def offer(self, keys: Tensor, priority: Tensor) -> None:
        flips = keys[priority.topk(min(self.context.budget, len(keys))).indices]
        standing = self.context.target.standing(self.context.logits(flips))
        if standing < self.standing:
            self.flips, self.standing = flips, standing
