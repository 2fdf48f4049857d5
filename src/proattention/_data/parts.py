"""Choose one part of a source that holds several: a split, a task or a sheet."""

import re
from collections.abc import Collection

from .._support.errors import InputError
from .names import fold, listing, quote

# Validation comes first because GLUE and others hide their test labels.
_HELD_OUT = ({"validation", "valid", "val", "dev"}, {"test"})


class _Preferred(str):
    """A split to take where there is a choice, which other data may ignore."""


TRAINING = _Preferred("train")


def choose_subset(names: Collection[str], wanted: str | None, kind: str) -> str:
    if wanted is None and len(names) == 1:
        return next(iter(names))
    for name in names:
        if wanted is not None and fold(name) == fold(wanted):
            return name
    problem = f"There are several {kind}s" if wanted is None else f"No {kind} is {quote(wanted)}"
    raise InputError(f"{problem}. Choose one with --subset: {listing(names, 30)}.")


def choose_split(names: Collection[str], wanted: str | None) -> str:
    """Pick the named split, or the only held-out one. Names may be file names."""
    if wanted in names:
        return str(wanted)
    if (wanted is None or wanted is TRAINING) and len(names) == 1:
        return next(iter(names))
    for words in _HELD_OUT if wanted is None else (_synonyms(wanted),):
        found = [name for name in names if words & _words(name)]
        if len(found) == 1:
            return found[0]
        if found:
            break
    unclear = found or not wanted or wanted is TRAINING
    problem = "It is unclear which split to use" if unclear else "No such split"
    raise InputError(f"{problem}. Choose one with --split: {listing(names, 30)}.")


def has_splits(names: Collection[str]) -> bool:
    return any(_words(name) & {"train"}.union(*_HELD_OUT) for name in names)


def refuse_unused(split: str | None, subset: str | None) -> None:
    """Ignoring a choice would measure other rows than the user believes."""
    for flag, value in (("split", split), ("subset", subset)):
        if value is not None and value is not TRAINING:
            raise InputError(f"--{flag} {quote(value)} does not apply: this data has no {flag}s.")


def _synonyms(split: str) -> set[str]:
    return next((words for words in _HELD_OUT if split.lower() in words), {split.lower()})


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))
