"""Plug-in robust attention for pretrained transformers."""

import sys as _sys
from importlib import import_module as _import
from pathlib import Path as _Path
from typing import TYPE_CHECKING as _TYPE_CHECKING


def _is_the_command_line() -> bool:
    """It must answer --help without waiting for torch. A program gets everything at once, as it may
    import us only so that torch knows our operators."""
    started = _sys.orig_argv[-len(_sys.argv) :] if _sys.argv[:1] == ["-m"] else _sys.argv
    return any(_Path(first).stem == __name__ for first in started[:1])


if _TYPE_CHECKING or not _is_the_command_line():
    from . import attacks as attacks
    from . import defences as defences
    from ._api import *  # noqa: F403
    from ._api import __all__ as __all__
else:

    def __getattr__(name: str) -> object:  # for a function of the user's that a command runs
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        api = _import("._api", __name__)
        return globals()[name] if name in globals() else getattr(api, name)
