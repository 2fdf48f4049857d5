"""Checks of the numbers and texts that attacks and runs are given."""

from numbers import Integral

from .._errors import InputError


def check_count(name: str, given: object, least: int = 1) -> None:
    """Raise unless `given` is None or a whole number of at least `least`."""
    whole = isinstance(given, Integral) and not isinstance(given, bool)
    if given is not None and not (whole and int(given) >= least):  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number of at least {least}; got {given!r}")


def check_text(name: str, given: str) -> None:
    """Bytes in another encoding reach Python as lone surrogates, which no tokenizer accepts."""
    try:
        given.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} is not valid UTF-8 text") from None
