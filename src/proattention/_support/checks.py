"""Checks of the numbers and texts that attacks and runs are given."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from .errors import InputError


def check_count(name: str, given: object, least: int = 1) -> None:
    """Raise unless `given` is None or a whole number of at least `least`."""
    whole = isinstance(given, Integral) and not isinstance(given, bool)
    if given is not None and not (whole and int(given) >= least):  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number of at least {least}; got {given!r}")
    if whole and int(given) > sys.float_info.max:  # type: ignore[call-overload]
        raise InputError(f"{name} is too large")


def check_text(name: str, given: str) -> None:
    """Bytes in another encoding reach Python as lone surrogates, which no tokenizer accepts."""
    try:
        given.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} is not valid UTF-8 text") from None


def listed(given: Any) -> list[Any]:
    """One value or several, as a list. A text or a mapping is one value."""
    from torch import nn  # which --help must not wait for

    several = isinstance(given, Iterable) and not isinstance(given, (str, Mapping, nn.Module))
    return list(given) if several else [given]


def check_number(name: str, given: Any, zero: bool = False, below: float = math.inf) -> None:
    number = isinstance(given, Real) and not isinstance(given, bool)
    if not (
        number and (given > 0 or (zero and given == 0)) and given < min(below, sys.float_info.max)
    ):
        upper = f" and below {below:g}" if below < math.inf else ""
        bounds = "at least 0" if zero else "above 0"
        raise InputError(f"{name} must be a number {bounds}{upper}; got {given!r:.60}")


def check_choice(name: str, given: object, choices: Sequence[str]) -> None:
    if given not in choices:
        raise InputError(f"unknown {name} {given!r:.60}; choose from {', '.join(choices)}")
