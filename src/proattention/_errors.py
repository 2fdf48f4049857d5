"""The error for bad input, and the import of optional packages."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and needs no traceback."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}, which is not installed. It comes with the '{extra}' "
            f"extra: run pip install '.[{extra}]' in the proattention checkout."
        ) from error
