"""`load`: open a model that was saved with its defence."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._config import SAVED_KEY, Config
from ._errors import InputError
from ._rivals import pooling
from ._rivals.catalogue import RIVAL_KEY, TOKEN_POOLING, install, saved_rival
from ._robustify import robustify

TRAINING_FILE = "training.json"  # in every folder that `train` finished
_HUB_OPTIONS = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token",
)  # fmt: skip


def load(path: str | os.PathLike[str], auto_class: Any = None, **kwargs: Any) -> Any:
    """Load a defended model that its own `save_pretrained` wrote, with that defence.

    A model from `train` comes back as it was trained: with ProAttention, a rival, or neither.

    Args:
        path: A folder or a Hub name.
        auto_class: A class with `from_pretrained`. None is the class that was saved.
        kwargs: For `from_pretrained`.

    Raises:
        ValueError: If the model cannot be found, or was saved without a defence.
    """
    saved = read_config(path, kwargs)
    if not (SAVED_KEY in saved or RIVAL_KEY in saved or _find(path, TRAINING_FILE, kwargs)):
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
    try:
        saved, _ = PreTrainedConfig.get_config_dict(os.fspath(path), **_hub_options(kwargs))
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
    rival = saved_rival(saved)
    if defence is not None or rival is not None:
        kwargs = {"attn_implementation": None} | kwargs  # overrides the marker that guards it
    kind = auto_class or _saved_class(path, saved)
    with _expecting_pooling():
        loaded = kind.from_pretrained(os.fspath(path), **kwargs)
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # with output_loading_info
    if rival is not None:
        install(model, rival)
    if rival == TOKEN_POOLING:
        _load_pooling(model, os.fspath(path), kwargs)
    if defence is not None:
        robustify(model, defence)
    return loaded


def _hub_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}


def _find(path: str | os.PathLike[str], name: str, kwargs: dict[str, Any]) -> str | None:
    """Where one of a model's files is, if it has that file."""
    from transformers.utils.hub import cached_file

    try:
        return cached_file(os.fspath(path), name, **_hub_options(kwargs))
    except OSError:
        return None


@contextmanager
def _expecting_pooling() -> Iterator[None]:
    """transformers would report the pooling's weights as unused, though they are read next."""

    def says_more(record: logging.LogRecord) -> bool:
        rows = [line for line in record.getMessage().splitlines() if "|" in line][1:]
        return not rows or not all(row.startswith(pooling.ATTRIBUTE) for row in rows)

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(says_more)
    try:
        yield
    finally:
        logger.removeFilter(says_more)


def _load_pooling(model: Any, path: str, kwargs: dict[str, Any]) -> None:
    from safetensors import safe_open
    from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

    prefix, files = f"{pooling.ATTRIBUTE}.", {_find(path, SAFE_WEIGHTS_NAME, kwargs)}
    if files == {None} and (index := _find(path, SAFE_WEIGHTS_INDEX_NAME, kwargs)):
        shards = json.loads(Path(index).read_bytes())["weight_map"]
        names = {shard for key, shard in shards.items() if key.startswith(prefix)}
        files = {_find(path, name, kwargs) for name in names}
    weights: dict[str, Any] = {}
    for file in filter(None, files):
        with safe_open(file, "pt") as tensors:
            keys = [key for key in tensors.keys() if key.startswith(prefix)]  # noqa: SIM118
            weights |= {key.removeprefix(prefix): tensors.get_tensor(key) for key in keys}
    try:
        model.get_submodule(pooling.ATTRIBUTE).load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} lacks the weights of its token pooling") from error


def _saved_class(path: str | os.PathLike[str], saved: dict[str, Any]) -> Any:
    import transformers

    name = str((saved.get("architectures") or ["AutoModel"])[0])
    found = getattr(transformers, name, None)
    is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    if not is_model and name != "AutoModel":
        raise InputError(f"{path} holds a {name}, which transformers lacks; pass its auto_class")
    return found
