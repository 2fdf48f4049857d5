"""Load Hugging Face models and tokenizers, with one clear message when that cannot be done."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError, MissingPreprocessor
from .files import Record, expanded

DEFAULT_TOKEN_LIMIT = 512
UNSET_TOKEN_LIMIT = 10**6  # a tokenizer without a limit reports a huge one
_POSITIONS = ("max_position_embeddings", "max_seq_len", "max_encoder_position_embeddings")
_BUILT_FOR_TORCH = ("torchvision", "torchaudio", "torchcodec", "torchao", "flash_attn")

_HUB_OPTIONS = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token",
)  # fmt: skip


@contextmanager
def quietly() -> Iterator[None]:
    """Keep transformers' logs and progress bars off the terminal."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(name: str, what: str) -> Iterator[None]:
    """Turn transformers' many failures into one message."""
    from huggingface_hub.errors import StrictDataclassError
    from safetensors import SafetensorError

    broken = (SafetensorError, StrictDataclassError, pickle.UnpicklingError, RuntimeError)
    try:
        with quietly():
            yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, ImportError, *broken) as error:
        raise InputError(f"cannot load the {what} {name!r}: {_cause(name, error)}") from error
    except AttributeError as error:
        if cause := _broken_package(error):
            raise InputError(f"cannot load the {what} {name!r}: {cause}") from error
        raise


def _cause(name: str, error: Exception) -> str:
    if broken := _broken_package(error):
        return broken
    detail = _first_line(error)
    if Path(name).is_dir() or not isinstance(error, OSError):
        return detail
    return f"there is no such folder, and the Hugging Face Hub did not supply it. {detail}"


def _first_line(error: BaseException) -> str:
    return str(error).strip().split("\n")[0][:300]


def _broken_package(error: BaseException | None) -> str | None:
    """transformers imports these if they are installed, and hides which of them failed."""
    while error is not None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        importing = (f.f_globals.get("__name__") for f in frames if f.f_code.co_name == "<module>")
        if package := next((name for name in importing if name in _BUILT_FOR_TORCH), None):
            return (
                f"{package} is installed but fails on import ({_first_line(error)}), and "
                f"transformers imports it. Install the {package} that was built for your version "
                f"of torch, or remove it with: pip uninstall {package}"
            )
        error = error.__cause__ or error.__context__
    return None


def load_pretrained(
    name: str, auto_class: str, what: str, load: Callable[..., Any] | None = None,
    advice: str = "Name a model that was fine-tuned for the task.",
) -> Any:  # fmt: skip
    """Load a model whose every weight is trained. `load` stands in for `from_pretrained`."""
    import transformers

    with _loading(name, what):
        _check_place(name, what)
        kind = getattr(transformers, auto_class)
        options = {"output_loading_info": True, "trust_remote_code": False}
        model, info = load(name, kind, **options) if load else kind.from_pretrained(name, **options)
    # A bare encoder's pooler is never used here.
    missing = sorted(key for key in info["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise InputError(
            f"{name!r} is not a trained {what}: it has no weights for {', '.join(missing[:2])}, "
            f"so its answers would be random. {advice}"
        )
    return model


def _check_place(name: str, what: str) -> None:
    path = Path(name)
    if path.is_file():
        raise InputError(f"{name!r} is a file; the {what} must be a folder or a Hub name")
    if path.is_dir() and not any(path.glob("*config.json")):
        raise InputError(f"{name!r} holds no config.json, so it is not a saved {what}")
    if not path.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise InputError(f"cannot load the {what} {name!r}: there is no such folder")


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    with _loading(name, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Given a folder with no tokenizer files, transformers builds one with no vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise MissingPreprocessor(f"{name!r} holds no tokenizer.", "--tokenizer")
    return tokenizer


def load_image_processor(name: str) -> Any:
    # In transformers 5.17 the name at the top level demands torchvision, which this one does not.
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        cause = f"{name!r} holds no image processor, so how to normalise pixels is not known."
        raise MissingPreprocessor(cause, "--processor")
    with _loading(name, "image processor"):
        return AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def open_preprocessor(given: Any, what: str) -> Any:
    """A "tokenizer" or "processor": the object itself, or the one saved under that name."""
    if not isinstance(given, (str, os.PathLike)):
        return given
    if not given:
        raise InputError(f"this model was not loaded from anywhere, so pass its {what} too")
    return (load_tokenizer if what == "tokenizer" else load_image_processor)(expanded(given))


def generates_text(model: Any) -> bool:
    reads_text = getattr(model, "main_input_name", "") == "input_ids"
    return reads_text and hasattr(model, "can_generate") and bool(model.can_generate())


def backbone_of(model: Any) -> Any:
    """The Hugging Face model in an adapter or in a user's module. Any other module is its own."""
    library = sys.modules.get("transformers.modeling_utils")  # nobody holds one without it
    found = (m for m in model.modules() if library and isinstance(m, library.PreTrainedModel))
    return next(found, model)


def token_limit(model: Any, tokenizer: Any = None) -> int:
    """The most tokens that any text model can be given at once.

    With no tokenizer only its positions count, and relative ones give `UNSET_TOKEN_LIMIT`.
    """
    inner = backbone_of(model)
    config: Any = getattr(inner, "config", None)
    config = config.get_text_config() if hasattr(config, "get_text_config") else config
    positions = next(filter(None, (getattr(config, name, 0) for name in _POSITIONS)), 0)
    embeddings = getattr(getattr(inner, "base_model", None), "embeddings", None)
    padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    unused = 0 if padding is None else padding + 1  # RoBERTa's positions start after it
    stated = (positions - unused, 0 if tokenizer is None else tokenizer.model_max_length)
    limits = [n for n in stated if 0 < n < UNSET_TOKEN_LIMIT]
    if not limits and tokenizer is None:
        return UNSET_TOKEN_LIMIT
    limit = min(limits, default=DEFAULT_TOKEN_LIMIT)
    limit = min(limit, getattr(model, "max_seq_length", None) or limit)  # sentence-transformers'
    prompts = getattr(model, "peft_config", {}).values()  # a tuned prompt takes up positions
    return int(limit - max((getattr(x, "num_virtual_tokens", 0) for x in prompts), default=0))


def read_config(path: str | os.PathLike[str], kwargs: Mapping[str, Any] = {}) -> Record:
    from transformers import PreTrainedConfig

    if Path(path).is_file():
        raise InputError(f"{path} is a file; give the model's folder")
    try:
        saved, _ = PreTrainedConfig.get_config_dict(os.fspath(path), **hub_options(kwargs))
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot load the model {path}: {cause}") from error
    if not saved:
        raise InputError(f"cannot load the model {path}: it has no config.json")
    return saved


def hub_options(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}


def find_file(
    path: str | os.PathLike[str], name: str, kwargs: Mapping[str, Any] = {}
) -> str | None:
    """Where one of a model's files is, if it has that file."""
    from transformers.utils.hub import cached_file

    try:
        return cached_file(os.fspath(path), name, **hub_options(kwargs))
    except (OSError, ValueError):
        return None
