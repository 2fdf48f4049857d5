"""`load` and `pipeline`: open a model that was saved with its defences."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._adapters.saving import STACK_KEY, tasks_of
from .._config import SAVED_KEY, Config
from .._models.modules import SENTENCE_MODELS
from .._rivals import pooling
from .._rivals.catalogue import RIVAL_KEY, TOKEN_POOLING, install, saved_rival
from .._support.checks import check_choice
from .._support.compat import preprocessors_of
from .._support.errors import InputError, import_extra
from .._support.files import Record, expanded
from .._support.pretrained import find_file, quietly, read_config
from ..defences._attention import ProAttention
from ..defences._pipelines import check_servable, route
from ..defences._protocol import Defence, wrappers_in
from ..defences._registry import stack_from_json
from ..defences._stack import STACK_FORMAT, defences_of, put_on

TRAINING_FILE = "training.json"  # in every folder that `train` finished
_LOADING = ("dtype", "device_map", "trust_remote_code")  # a pipeline's keywords for its model
_HUB = ("revision", "token", "trust_remote_code")
SENTENCE_FILE = "config_sentence_transformers.json"


def load(path: str | os.PathLike[str], auto_class: Any = None, **kwargs: Any) -> Any:
    """Load a defended model that its own `save_pretrained` wrote, with that defence.

    A model from `train` comes back as it was trained: with ProAttention, a rival, or neither.

    Args:
        path: A folder or a Hub name.
        auto_class: A class with `from_pretrained`. None is the class that was saved.
        kwargs: For `from_pretrained`.

    Raises:
        ValueError: If the model cannot be found, was saved without a defence, or has one
            that works on the inputs. Open that with `pipeline`.
    """
    saved = read_config(path, kwargs)
    _check_defended(path, saved, kwargs)
    if wrappers := wrappers_in(_saved_stack(saved)):
        raise InputError(
            f"{path} has the defence {wrappers[0].name}, which a bare model would go around; "
            "open it with proattention.pipeline"
        )
    return _load(path, saved, auto_class, kwargs)


def pipeline(path: str | os.PathLike[str], task: str | None = None, **kwargs: Any) -> Any:
    """Open a saved defended model as a transformers pipeline, with all its defences.

    A folder of sentence-transformers comes back as the class that saved it, unless `task` is given.

    Args:
        path: A folder or a Hub name, which `save_pretrained` or `train` wrote.
        task: Such as "text-classification". By default the one that the model's class is for.
        kwargs: For `transformers.pipeline`.

    Raises:
        ValueError: If the model cannot be found, or was saved without a defence.
    """
    import transformers

    place, options = expanded(path), dict(kwargs.pop("model_kwargs", None) or {})
    options |= {name: kwargs[name] for name in ("revision", "token") if name in kwargs}
    options |= {name: kwargs.pop(name) for name in _LOADING if name in kwargs}
    saved = read_config(place, options)
    _check_defended(place, saved, options)
    if task is None and (about := find_file(place, SENTENCE_FILE, options)):
        return _sentence_model(place, about, _saved_stack(saved), options, kwargs)
    model = _load(place, saved, None, options)
    task = task or next(iter(tasks_of(model)), None)
    if task is None:
        raise InputError(f"say which task the {type(model).__name__} in {path} is for, as task=")
    # Given a model and not its name, transformers cannot tell where the tokenizer is.
    kind = transformers.pipelines.check_task(task)[1]["impl"]
    kwargs = {part: os.fspath(place) for part in preprocessors_of(kind)} | kwargs
    with quietly():
        opened = transformers.pipeline(task, model, **kwargs)  # type: ignore[call-overload]
    check_servable(opened, stack := defences_of(model))
    route(opened, stack)
    return opened


def load_sentence_model(place: str) -> Any:
    """A folder of sentence-transformers, defended or not."""
    stack, about = _saved_stack(read_config(place)), find_file(place, SENTENCE_FILE)
    return _sentence_model(place, about, stack, {}, {"device": "cpu"})


def _sentence_model(
    place: str, about: str | None, stack: list[Defence], options: Record, kwargs: Record
) -> Any:
    library = import_extra("sentence_transformers", "sentences", "Opening this model")
    saved = json.loads(Path(about).read_bytes()) if about else {}
    name = saved.get("model_type", SENTENCE_MODELS[0])
    check_choice("model_type", name, SENTENCE_MODELS)
    kwargs |= {key: options.pop(key) for key in _HUB if key in options}
    options = {"attn_implementation": None} | options  # overrides the marker that guards it
    model = getattr(library, name)(place, model_kwargs=options, **kwargs)
    check_servable(model, stack)
    route(put_on(model, stack), stack)
    return model


def _check_defended(path: str | os.PathLike[str], saved: Record, kwargs: Record) -> None:
    if not (
        saved.keys() & {SAVED_KEY, STACK_KEY, RIVAL_KEY} or find_file(path, TRAINING_FILE, kwargs)
    ):
        raise InputError(
            f"{path} was saved without a defence; load it with from_pretrained and call "
            "proattention.robustify"
        )


def _saved_stack(saved: Record) -> list[Defence]:
    if (stored := saved.get(STACK_KEY)) is None:
        return [ProAttention(Config.from_dict(saved[SAVED_KEY]))] if SAVED_KEY in saved else []
    if not isinstance(stored, dict) or stored.get("format") != STACK_FORMAT:
        raise InputError(
            f"this release cannot read the model's {STACK_KEY} entry, {stored!r:.120}; upgrade "
            "proattention"
        )
    return stack_from_json(stored.get("defences"))


def load_any(path: str | os.PathLike[str], auto_class: Any = None, **kwargs: Any) -> Any:
    """Like `load`, for any model. The caller must run the defences that work on the inputs."""
    return _load(path, read_config(path, kwargs), auto_class, kwargs)


def _load(
    path: str | os.PathLike[str], saved: dict[str, Any], auto_class: Any, kwargs: dict[str, Any]
) -> Any:
    stack, rival = _saved_stack(saved), saved_rival(saved)
    if stack or rival is not None:
        kwargs = {"attn_implementation": None} | kwargs  # overrides the marker that guards it
    elif saved.keys() & {STACK_KEY, RIVAL_KEY} and "attn_implementation" in saved:
        raise InputError(f"{path} was saved with a defence, and its config.json now names none")
    kind = auto_class or _saved_class(path, saved)
    with _expecting_pooling():
        loaded = kind.from_pretrained(os.fspath(path), **kwargs)
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # with output_loading_info
    if rival is not None:
        install(model, rival)
    if rival == TOKEN_POOLING:
        _load_pooling(model, os.fspath(path), kwargs)
    if stack:
        put_on(model, stack)
    return loaded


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

    prefix, files = f"{pooling.ATTRIBUTE}.", {find_file(path, SAFE_WEIGHTS_NAME, kwargs)}
    if files == {None} and (index := find_file(path, SAFE_WEIGHTS_INDEX_NAME, kwargs)):
        shards = json.loads(Path(index).read_bytes())["weight_map"]
        names = {shard for key, shard in shards.items() if key.startswith(prefix)}
        files = {find_file(path, name, kwargs) for name in names}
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
