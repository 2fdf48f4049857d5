"""`load`: open a model that was saved with its defence."""

import os
from pathlib import Path
from typing import Any

from ._config import SAVED_KEY, Config
from ._errors import InputError
from ._robustify import robustify

_HUB_OPTIONS = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token",
)  # fmt: skip


def load(path: str | os.PathLike[str], auto_class: Any = None, **kwargs: Any) -> Any:
    """Load a defended model that its own `save_pretrained` wrote, with that defence.

    Args:
        path: A folder or a Hub name.
        auto_class: A class with `from_pretrained`. None is the class that was saved.
        kwargs: For `from_pretrained`.

    Raises:
        ValueError: If the model cannot be found, or was saved without a defence.
    """
    saved = read_config(path, kwargs)
    if SAVED_KEY not in saved:
        raise InputError(
            f"{path} was saved without a defence; load it with from_pretrained and call "
            "proattention.robustify"
        )
    return _load(path, saved, auto_class, kwargs)


def load_any(path: str | os.PathLike[str], auto_class: Any = None, **kwargs: Any) -> Any:
    """Like `load`, but a model that was saved plain comes back plain."""
    return _load(path, read_config(path, kwargs), auto_class, kwargs)


def read_config(path: str | os.PathLike[str], kwargs: dict[str, Any]) -> dict[str, Any]:
    from transformers import PreTrainedConfig

    if Path(path).is_file():
        raise InputError(f"{path} is a file; give the model's folder")
    options = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
    try:
        saved, _ = PreTrainedConfig.get_config_dict(os.fspath(path), **options)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot load the model {path}: {cause}") from error
    if not saved:
        raise InputError(f"cannot load the model {path}: it has no config.json")
    return saved


def _load(
    path: str | os.PathLike[str], saved: dict[str, Any], auto_class: Any, kwargs: dict[str, Any]
) -> Any:
    defence = Config.from_dict(saved[SAVED_KEY]) if SAVED_KEY in saved else None
    if defence is not None:
        kwargs = {"attn_implementation": None} | kwargs  # overrides the marker that guards it
    loaded = (auto_class or _saved_class(path, saved)).from_pretrained(os.fspath(path), **kwargs)
    if defence is not None:
        model = loaded[0] if isinstance(loaded, tuple) else loaded  # with output_loading_info
        robustify(model, defence)
    return loaded


def _saved_class(path: str | os.PathLike[str], saved: dict[str, Any]) -> Any:
    import transformers

    name = str((saved.get("architectures") or ["AutoModel"])[0])
    found = getattr(transformers, name, None)
    is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    if not is_model and name != "AutoModel":
        raise InputError(f"{path} holds a {name}, which transformers lacks; pass its auto_class")
    return found
