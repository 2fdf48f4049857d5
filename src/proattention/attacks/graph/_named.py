"""What an attack on edges is, and the built-in ones."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ._flips import NO_FLIPS, AttackContext
from ._pgd import pgd
from ._prbcd import prbcd
from ._swaps import swaps

_ROUNDS_OF_DRAWS = 100


class EdgeAttack(NamedTuple):
    name: str
    search: Callable[[AttackContext], Tensor]  # gives the keys to flip
    needs_gradients: bool = False
    adapts: bool = True  # to the model that it is aimed at


def random_edges(context: AttackContext) -> Tensor:
    """New edges between nodes drawn evenly."""
    target, keys = context.target, NO_FLIPS
    for _ in range(_ROUNDS_OF_DRAWS):  # a nearly complete graph has no room for them all
        ends = torch.randint(target.nodes, (2, 2 * context.budget), generator=context.generator)
        keys = torch.cat((keys, target.keys(*ends))).unique()
        keys = keys[~target.find(keys)[0]]
        if len(keys) >= context.budget:
            break
    return context.some(keys, context.budget)


PGD = EdgeAttack("pgd", pgd, needs_gradients=True)
PRBCD = EdgeAttack("prbcd", prbcd, needs_gradients=True)
SWAPS = EdgeAttack("swaps", swaps)
RANDOM = EdgeAttack("random", random_edges, adapts=False)
