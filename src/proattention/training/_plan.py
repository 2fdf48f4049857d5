"""The settings of a run, checked before anything is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from .._data.names import TRAINING
from .._reports.budgets import parse_budgets
from .._runs.options import DATA, GROUPS, flag_of
from .._support.errors import InputError
from .._support.kinds import IMAGES, TEXT
from ..defences._registry import DefenceChoice
from ._hotflip import HotFlip
from ._mixada import MixADA
from ._perturbations import TAVAT, EmbeddingPGD, FreeLB, PixelPGD
from ._training_data import Method

METHODS: dict[str, dict[str, type[Method]]] = {
    TEXT: {
        "plain": Method,
        "augment": Method,
        "hotflip": HotFlip,
        "freelb": FreeLB,
        "pgd": EmbeddingPGD,
        "ta-vat": TAVAT,
        "mixada": MixADA,
    },
    IMAGES: {"plain": Method, "pgd": PixelPGD},
}
_ALWAYS_ATTACK = ("augment", "mixada")
_ATTACK_OPTIONS = ("attacks", "limits", "resources")
_POOL_OPTIONS = (*_ATTACK_OPTIONS, "attack_rows", "clean_epochs")


@dataclass(frozen=True)
class Schedule:
    """Everything about the optimiser and the order of the rows that decides the result."""

    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float
    weight_decay: float
    held_out: float
    seed: int

    def rate(self, epochs_done: float) -> float:
        """Up and then down in straight lines. It follows epochs, whose lengths may differ."""
        done = epochs_done / self.epochs
        share = done / self.warmup if done < self.warmup else (1 - done) / (1 - self.warmup)
        return self.learning_rate * share


@dataclass(frozen=True)
class TrainingRequest:
    model: Any
    data: Any
    out: Path
    method: str
    schedule: Schedule
    options: Mapping[str, Any]  # those of the methods' and the readers' that were given
    defence: DefenceChoice
    attention: str | None
    new_head: bool
    limit: int | None
    # These may change when a run resumes.
    accumulate: int
    precision: str | None
    device: str | torch.device | None
    checkpoint_minutes: float
    progress: bool

    @property
    def defends(self) -> bool:
        return self.defence != DefenceChoice()

    def reading(self, *names: str) -> dict[str, Any]:
        """Arguments for a reader, which would otherwise take the validation split."""
        given = (*names, "label_column", "split", "encoding")
        return {"split": TRAINING} | {n: self.options[n] for n in given if n in self.options}


def with_one_epsilon(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with epsilon as a number."""
    if "epsilon" not in options:
        return dict(options)
    budget, *others = parse_budgets(options["epsilon"])
    if others:
        raise InputError("training takes one value of epsilon")
    return {**options, "epsilon": budget.value}


def method_name(given: str | None, options: Mapping[str, Any]) -> str:
    if given is None:
        return "augment" if "attacks" in options else "plain"
    spellings = {name.replace("-", ""): name for name in METHODS[TEXT]}
    name = spellings.get(str(given).lower().replace("-", "").replace("_", ""))
    if name is None:
        raise InputError(f"unknown method {given!r}; choose from {', '.join(METHODS[TEXT])}")
    return name


def has_pool(name: str, domain: str, options: Mapping[str, Any]) -> bool:
    """Whether attacked texts join the training rows."""
    may_add = name != "plain" and not METHODS[TEXT][name].edits
    asked = name in _ALWAYS_ATTACK or (may_add and "attacks" in options)
    return domain == TEXT and asked


def build_method(name: str, domain: str, options: Mapping[str, Any]) -> Method:
    """The method, if every option has a use. To ignore one would train another model than meant."""
    if name not in METHODS[domain]:
        raise InputError(f"{name} is for text; images take --method {' or '.join(METHODS[domain])}")
    kind = METHODS[domain][name]
    own = [field.name for field in fields(kind)]
    reading = [key for key, option in GROUPS[DATA].items() if domain in (option.tasks or ())]
    usable = {*own, *reading, *_POOL_OPTIONS * has_pool(name, domain, options)}
    usable.update(_ATTACK_OPTIONS * kind.edits)
    for option, value in options.items():
        if option not in usable:
            needs_attack = option in _POOL_OPTIONS[1:] and domain == TEXT and not kind.edits
            where = "without --attack" if needs_attack else f"in {name} training on {domain}"
            raise InputError(f"{flag_of(option, value)} has no use {where}; leave it out")
    if kind.edits and getattr(options.get("limits"), "max_queries", None):
        raise InputError(f"--max-queries has no use in {name} training, which does not search")
    return kind(**{option: options[option] for option in own if option in options})
