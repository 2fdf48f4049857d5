"""The settings of a run, checked before anything is loaded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from .._errors import InputError
from ..attacks._checks import check_count
from ..evaluation._budgets import parse_budgets
from ..evaluation._domains import asked_flag
from ._course import Method
from ._embeddings import TAVAT, EmbeddingPGD, FreeLB
from ._hotflip import HotFlip
from ._mixada import MixADA
from ._pixels import PixelPGD

TEXT, IMAGES = "text", "images"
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
_TABLE_OPTIONS = ("label_column", "label_map", "split", "encoding")
_DATA_OPTIONS = {
    TEXT: (*_TABLE_OPTIONS, "subset", "text_columns", "tokenizer", "max_length"),
    IMAGES: (*_TABLE_OPTIONS, "file_column", "processor", "image_size"),
}
_COUNTS = ("attack_steps", "attack_rows", "max_length", "image_size")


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

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
            check_whole(name, getattr(self, name), least)
        check_number("learning_rate", self.learning_rate)
        check_number("weight_decay", self.weight_decay, zero=True)
        for name in ("warmup", "held_out"):
            check_number(name, getattr(self, name), zero=True, below=1)

    def rate(self, epochs_done: float) -> float:
        """Up and then down in straight lines. It follows epochs, whose lengths may differ."""
        done = epochs_done / self.epochs
        share = done / self.warmup if done < self.warmup else (1 - done) / (1 - self.warmup)
        return self.learning_rate * share


def check_whole(name: str, given: object, least: int = 1) -> None:
    check_count(name, "None" if given is None else given, least)


def check_number(name: str, given: Any, zero: bool = False, below: float = math.inf) -> None:
    number = isinstance(given, Real) and not isinstance(given, bool)
    if not (number and (given > 0 or (zero and given == 0)) and given < below):
        bounds = ("at least 0" if zero else "above 0") + f" and below {below:g}" * (
            below < math.inf
        )
        raise InputError(f"{name} must be a number {bounds}; got {given!r}")


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with epsilon as a number."""
    for name in _COUNTS:
        check_count(name, options.get(name))
    check_count("clean_epochs", options.get("clean_epochs"), least=0)
    for name in options.keys() & {"ascent_size", "initial_size", "mix_alpha"}:
        check_number(name, options[name], zero=name == "initial_size")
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
    usable = {*own, *_DATA_OPTIONS[domain], *_POOL_OPTIONS * has_pool(name, domain, options)}
    usable.update(_ATTACK_OPTIONS * kind.edits)
    for option, value in options.items():
        if option not in usable:
            flag = "--attack" if option == "attacks" else asked_flag(option, value)
            needs_attack = option in _POOL_OPTIONS[1:] and domain == TEXT and not kind.edits
            where = "without --attack" if needs_attack else f"in {name} training on {domain}"
            raise InputError(f"{flag} has no use {where}; leave it out")
    if kind.edits and getattr(options.get("limits"), "max_queries", None):
        raise InputError(f"--max-queries has no use in {name} training, which does not search")
    return kind(**{option: options[option] for option in own if option in options})
