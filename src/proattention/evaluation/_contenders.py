"""Baselines that are models of their own: the same weights changed, or other weights."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from .._adapters.layer import UndefendedWarning
from .._config import Config
from .._errors import InputError
from .._robustify import restore, robustify
from .._status import status
from ._task import Record


@dataclass(frozen=True)
class Contender:
    model: nn.Module


def open_contenders(chosen: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """The baselines, with a `Contender` for each that is not a function."""
    opened = dict(chosen)
    for name, given in chosen.items():
        if isinstance(given, Config):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", UndefendedWarning)  # the report names them
                    opened[name] = Contender(robustify(plain_twin(model), given))
            except InputError as error:
                raise InputError(f"the {name} baseline: {error}") from error
    return opened


def plain_twin(model: nn.Module) -> nn.Module:
    """An undefended copy that shares the model's weights, so it costs no memory to speak of."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return restore(copy.deepcopy(model, shared))


def describe_contenders(rivals: Mapping[str, Any]) -> Record:
    """What settings and identity say of them: nothing, if there is none."""
    described = {}
    for name, rival in rivals.items():
        if isinstance(rival, Contender):
            found = status(rival.model)
            defence = found.config and found.config.to_dict()
            described[name] = {"kind": "settings", "summary": found.summary, "defence": defence}
    return {"baselines": described} if described else {}


def contender_notes(settings: Record) -> Iterator[str]:
    for name, described in settings.get("baselines", {}).items():
        yield f"Baseline {name}: {described['summary']}"
