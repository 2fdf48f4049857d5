"""Every option, declared once. Python's checks and the command line's flags follow from this.

A public function spells out the arguments that it takes, and its command gets a flag for each.
An entry named "COMMAND NAME" takes the place of "NAME" in that command.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from ..._support.errors import InputError
from ..._support.files import Record
from . import attacking, commands, general
from .option import LANGUAGE, RULES, Option

__all__ = [
    "ADJUSTMENTS", "DATA", "GROUPS", "LANGUAGE", "OPTIONS", "PARTS", "RULES", "Option", "flag_of",
    "flags_of", "read_options", "refuse_others",
]  # fmt: skip

DATA = "Reading the data"
# By the titles under which `--help` lists them.
GROUPS: dict[str, dict[str, Option]] = {
    "Tuning": commands.TUNING,
    "Training": commands.TRAINING,
    "Training against an attacker": commands.ADVERSARIAL_TRAINING,
    "Chatting": commands.CHAT,
    "Reproducing": commands.REPRODUCTION,
    "Running and saving": general.RUN,
    "Choosing the attacks": attacking.ATTACKS,
    "Choosing what to compare": general.COMPARISON,
    "Failing a CI job": general.GATE,
    DATA: general.DATA,
    "Saying what a text model does": general.HEAD,
    "Calling a model behind a URL": general.ENDPOINT,
    "Limiting attacks on text": attacking.TEXT_LIMITS,
    "Giving text attacks their word lists and models": attacking.RESOURCES,
    "Attacking images and graphs": attacking.IMAGES_AND_GRAPHS,
    "Measuring a language model": attacking.LANGUAGE_MODELS,
    "Making a language model break a rule": attacking.RULE_BREAKING,
    "Setting up ProAttention, which reweights a model's attention": general.ATTENTION,
}
OPTIONS = {name: option for group in GROUPS.values() for name, option in group.items()}
ADJUSTMENTS = ("temperature", "damping", "output_gain")
# The arguments that are given by several flags.
PARTS = {
    "limits": [*attacking.TEXT_LIMITS.keys() - {"limits"}, "max_queries"],
    "resources": [*attacking.RESOURCES.keys() - {"resources"}],
    "penalty": ["penalty", "gamma", "delta", "config", *ADJUSTMENTS],
}


def read_options(verb: Callable[..., Any], arguments: Mapping[str, Any]) -> Record:
    """Check a function's arguments, and return those that were given for some task."""
    given = {}
    for name, parameter in inspect.signature(verb).parameters.items():
        option, value = OPTIONS.get(f"{verb.__name__} {name}", OPTIONS.get(name)), arguments[name]
        if option is None or (value is parameter.default and (value is None or value is False)):
            continue
        if option.check:
            option.check(name, value)
        if option.tasks is not None and any(_asked_for(name, value)):
            given[name] = value
    return given


def refuse_others(options: Mapping[str, Any], task: str) -> None:
    for name, value in options.items():
        if task not in (owners := OPTIONS[name].tasks or ()):
            raise InputError(
                f"{flag_of(name, value)} is for {' and '.join(owners)}, but this run is on {task}; "
                "leave it out"
            )


def flag_of(name: str, value: Any = True) -> str:
    """The flag behind an argument that was given."""
    return next(flags_of(name, value))


def flags_of(name: str, value: Any) -> Iterator[str]:
    for asked in _asked_for(name, value):
        yield (OPTIONS[asked].flag if asked in OPTIONS else None) or "--" + asked.replace("_", "-")


def _asked_for(name: str, value: Any) -> Iterator[str]:
    """The names that a user knows a value by: a `Limits` stands for the fields set in it."""
    if name in ("limits", "resources") and is_dataclass(value):
        yield from (f.name for f in fields(value) if getattr(value, f.name) != f.default)
    elif value is not None and not (isinstance(value, (list, tuple)) and not value):
        yield name
