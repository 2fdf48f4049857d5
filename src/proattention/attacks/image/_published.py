"""The attacks by name, with their published settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..._errors import InputError
from .._checks import check_count
from ._corruptions import SEVERITIES, corruptions
from ._gradient import apgd, fgsm, patch, pgd
from ._outside import autoattack, import_autoattack, own_attack
from ._protocol import Attack, Threat
from ._spaces import AnyImage, OnePatch
from ._square import square

PGD_STEPS, APGD_STEPS, SQUARE_QUERIES, SEVERITY = 10, 100, 5000, 3
PATCHES_ALONG_A_SIDE = 14  # 16 pixels of 224

_IN_A_BALL, _STEPPED = ("epsilon", "norm"), ("attack_steps", "restarts")
# The options that each attack reads.
OPTIONS = {
    "fgsm": _IN_A_BALL,
    "pgd": (*_IN_A_BALL, *_STEPPED),
    "apgd": (*_IN_A_BALL, *_STEPPED),
    "square": (*_IN_A_BALL, "max_queries"),
    "patch": (*_STEPPED, "patch_size"),
    "corruptions": ("severity",),
    "autoattack": (*_IN_A_BALL, "attack_steps", "max_queries"),
}


@dataclass(frozen=True)
class Effort:
    """How hard attacks try. None is each attack's own default."""

    attack_steps: int | None = None
    restarts: int = 1
    max_queries: int = SQUARE_QUERIES
    patch_size: int | None = None
    severity: int = SEVERITY

    def __post_init__(self) -> None:
        for name, count in list(vars(self).items()):
            check_count(name, count)
            object.__setattr__(self, name, count and int(count))
        if self.severity > SEVERITIES:
            raise InputError(f"severity is from 1 to {SEVERITIES}; got {self.severity}")


def check_attacks(attacks: Any) -> list[str | Attack]:
    """The attacks to run, each once. Loads no model, so a wrong name is refused at once."""
    several = isinstance(attacks, Iterable) and not isinstance(attacks, str)
    chosen: dict[str, str | Attack] = {}
    for attack in map(_known, attacks if several else [attacks]):
        name = attack if isinstance(attack, str) else attack.name
        if chosen.setdefault(name, attack) != attack:
            raise InputError(f"two different attacks are named {name!r}")
    if chosen.pop("none", None) and chosen:
        raise InputError("the attack 'none' measures clean accuracy alone; give it no others")
    if "autoattack" in chosen:
        import_autoattack()
    return list(chosen.values())


def _known(attack: object) -> str | Attack:
    if isinstance(attack, Attack):
        name = attack.name
        if not isinstance(name, str) or name in ("", "clean", "worst", "none") or "/" in name:
            raise InputError(f"an attack cannot be named {name!r}")
        return attack
    if not isinstance(attack, str):
        raise InputError(
            f"an image attack is a name, or an object with name and perturb; got {attack!r:.80}"
        )
    if attack.lower() not in (*OPTIONS, "none"):
        raise InputError(
            f"unknown attack {attack!r} for images; choose from {', '.join(OPTIONS)} or none"
        )
    return attack.lower()


def options_read_by(attack: str | Attack) -> tuple[str, ...]:
    return OPTIONS[attack] if isinstance(attack, str) else _IN_A_BALL


def threat_of(attack: str | Attack, effort: Effort, shorter_side: int, classes: int) -> Threat:
    if not isinstance(attack, str):
        return Threat(attack.name, partial(own_attack, attack=attack), steps=1)
    steps = effort.attack_steps or (PGD_STEPS if attack == "pgd" else APGD_STEPS)
    runs, queries = {"steps": steps, "restarts": effort.restarts}, effort.max_queries
    match attack:
        case "fgsm":
            return Threat(attack, fgsm, steps=1)
        case "pgd" | "apgd":
            search = partial(
                pgd if attack == "pgd" else apgd, steps=steps, restarts=effort.restarts
            )
            return Threat(attack, search, steps=steps, limits=runs)
        case "square":
            return Threat(attack, partial(square, queries=queries), limits={"queries": queries})
        case "autoattack":
            suite = partial(autoattack, steps=steps, queries=queries, classes=classes)
            return Threat(attack, suite, steps=steps, limits={"steps": steps, "queries": queries})
        case "patch":
            side = effort.patch_size or max(round(shorter_side / PATCHES_ALONG_A_SIDE), 1)
            if side > shorter_side:
                raise InputError(f"patch_size is at most {shorter_side} pixels here; got {side}")
            search = partial(patch, steps=steps, restarts=effort.restarts)
            return Threat(attack, search, OnePatch(side), steps, {"patch_size": side} | runs)
    corrupt = partial(corruptions, severity=effort.severity)
    return Threat(attack, corrupt, AnyImage(), limits={"severity": effort.severity})
