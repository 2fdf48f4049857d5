"""Checks of the numbers that attacks and runs are given."""

from numbers import Integral

from .._errors import InputError


def check_count(name: str, given: object, least: int = 1) -> None:
    """Raise unless `given` is None or a whole number of at least `least`."""
    whole = isinstance(given, Integral) and not isinstance(given, bool)
    if given is not None and not (whole and int(given) >= least):  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number of at least {least}; got {given!r}")
