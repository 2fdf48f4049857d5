"""Edges as keys, what an attack on edges is given, and which edges are worth trying.

The key of the edge between nodes i < j is `i * nodes + j`. Flipping a key adds that edge or
removes it, so a set of distinct keys is always an undirected change. Few of all pairs of nodes can
be scored, so candidates are not drawn evenly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# Directed edges (2, count), and a weight from 0 to 1 for each or None, to every node's logits.
Classify = Callable[[Tensor, Tensor | None], Tensor]
NO_FLIPS = torch.zeros(0, dtype=torch.long)
_LEAST = 1e-4  # no pair is ruled out


def both_ways(pairs: Tensor) -> Tensor:
    return torch.cat((pairs, pairs.flip(0)), 1)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the true class leads the best other one."""
    own = logits.gather(1, labels[:, None])[:, 0]
    return own - logits.scatter(1, labels[:, None], -math.inf).amax(1)


@dataclass(frozen=True)
class TargetNodes:
    """A clean graph and the nodes to be misclassified. All tensors are on the CPU."""

    nodes: int
    pairs: Tensor  # (2, edges): each edge once, lower node first, in order
    victims: Tensor
    labels: Tensor  # of the victims

    @cached_property
    def edges(self) -> Tensor:
        return self.keys(*self.pairs)

    def keys(self, first: Tensor, second: Tensor) -> Tensor:
        """The keys of these pairs, leaving out those of a node with itself."""
        keys = torch.minimum(first, second) * self.nodes + torch.maximum(first, second)
        return keys[first != second]

    def ends(self, keys: Tensor) -> Tensor:
        return torch.stack((keys // self.nodes, keys % self.nodes))

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Which keys are edges of the clean graph, and where those are in `edges`."""
        places = torch.searchsorted(self.edges, keys).clamp(max=len(self.edges) - 1)
        present = self.edges[places] == keys
        return present, places[present]

    def flipped(self, flips: Tensor) -> Tensor:
        """The directed edges after these flips."""
        present, places = self.find(flips)
        kept = torch.ones_like(self.edges, dtype=torch.bool).index_fill(0, places, False)
        return both_ways(self.ends(torch.cat((self.edges[kept], flips[~present]))))

    def relaxed(self, keys: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        """Directed edges and their weights, with each key flipped by an amount from 0 to 1."""
        present, places = self.find(keys)
        kept = amounts.new_ones(len(self.edges)).index_add(0, places, -amounts[present])
        edges = both_ways(self.ends(torch.cat((self.edges, keys[~present]))))
        return edges, torch.cat((kept, amounts[~present])).repeat(2)

    def margins(self, logits: Tensor) -> Tensor:
        return margins(logits[self.victims], self.labels)

    def standing(self, logits: Tensor) -> tuple[int, float]:
        """How well a model does: the victims it has right, then a finer measure for ties."""
        lead = self.margins(logits).nan_to_num(nan=-1.0)
        return int((lead > 0).sum()), float(lead.tanh().sum())


@dataclass(frozen=True)
class AttackContext:
    """One search: flip at most `budget` edges so that `classify` errs on the most victims."""

    classify: Classify
    target: TargetNodes
    budget: int
    steps: int
    generator: torch.Generator

    def logits(self, flips: Tensor) -> Tensor:
        with torch.no_grad():
            return self.classify(self.target.flipped(flips), None)

    @cached_property
    def clean(self) -> Tensor:
        return self.logits(NO_FLIPS)

    @cached_property
    def usual_margin(self) -> float:
        """Losses measure margins in this unit, so that scaled logits cannot flatten them."""
        return float(self.target.margins(self.clean).abs().nanmedian()) or 1.0

    def uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.generator, dtype=torch.float64)

    def some(self, keys: Tensor, count: int) -> Tensor:
        return keys[torch.randperm(len(keys), generator=self.generator)[:count]]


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
