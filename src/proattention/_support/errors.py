"""Errors for bad input, warnings, and the import of optional packages."""

import importlib
import inspect
import warnings
from types import ModuleType


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and needs no traceback."""


class MissingPreprocessor(InputError):
    """A model's folder lacks its tokenizer or image processor. `flag` would name another."""

    def __init__(self, cause: str, flag: str) -> None:
        super().__init__(cause, flag)

    def __str__(self) -> str:
        return "{} Save one there, or name one: {}.".format(*self.args)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}, which is not installed. It comes with the '{extra}' "
            f"extra: run pip install '.[{extra}]' in the proattention checkout."
        ) from error


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "proattention":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
