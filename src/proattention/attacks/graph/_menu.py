"""The attacks on edges, by name."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import InputError
from ._flips import NO_FLIPS, Mission
from ._pgd import pgd
from ._prbcd import prbcd
from ._swaps import swaps

_ROUNDS_OF_DRAWS = 100


class EdgeAttack(NamedTuple):
    name: str
    search: Callable[[Mission], Tensor]  # gives the keys to flip
    needs_gradients: bool = False
    adapts: bool = True  # to the model that it is aimed at


def random_edges(mission: Mission) -> Tensor:
    """New edges between nodes drawn evenly."""
    target, keys = mission.target, NO_FLIPS
    for _ in range(_ROUNDS_OF_DRAWS):  # a nearly complete graph has no room for them all
        ends = torch.randint(target.nodes, (2, 2 * mission.budget), generator=mission.generator)
        keys = torch.cat((keys, target.keys(*ends))).unique()
        keys = keys[~target.find(keys)[0]]
        if len(keys) >= mission.budget:
            break
    return mission.some(keys, mission.budget)


PGD = EdgeAttack("pgd", pgd, needs_gradients=True)
SWAPS = EdgeAttack("swaps", swaps)
ATTACKS = {
    attack.name: attack
    for attack in (
        PGD,
        EdgeAttack("prbcd", prbcd, needs_gradients=True),
        SWAPS,
        EdgeAttack("random", random_edges, adapts=False),
    )
}


def check_attacks(given: Any) -> list[EdgeAttack]:
    if given is None:
        return [PGD]
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) or name not in (*ATTACKS, "none"):
            raise InputError(
                f"unknown attack on graphs {name!r:.60}; choose from {', '.join(ATTACKS)} or none"
            )
    if "none" in names and set(names) != {"none"}:
        raise InputError("the attack 'none' cannot be combined with others")
    return [ATTACKS[name] for name in dict.fromkeys(names) if name != "none"]
