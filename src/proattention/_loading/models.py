"""Open a model and its preprocessor, from objects, a pipeline, Hub names or folders."""

import os
from typing import Any

from torch import nn

from .._models.tokens import check_vocabulary
from .._support.devices import choose_device
from .._support.errors import InputError
from .._support.files import expanded
from .._support.kinds import SINGLE_LABEL
from .._support.pretrained import (
    backbone_of,
    find_file,
    generates_text,
    load_pretrained,
    open_preprocessor,
)
from .adapters import adapter_at, config_of_saved, load_adapted, saved_classes
from .heads import LANGUAGE_MODEL, UNCERTAIN, head_named, head_of

_OTHER_HEADS = {
    "multi_label_classification": "a multi-label head",
    "regression": "a regression head",
}


def open_classifier(model: Any, tokenizer: Any) -> tuple[Any, Any]:
    """A Hugging Face model that scores whole texts."""
    if isinstance(model, (str, os.PathLike)):
        _check_whole_texts(model, head_named(saved_classes(expanded(model))))
    kind = "AutoModelForSequenceClassification"
    model, tokenizer = _open(model, tokenizer, "tokenizer", kind, "text classifier")
    if not hasattr(getattr(model, "config", None), "id2label"):
        raise InputError(
            "the model must be a Hugging Face text classifier, a pipeline, a Hub name or a folder; "
            f"got {type(model).__name__}"
        )
    if model.main_input_name != "input_ids":
        raise InputError(f"{type(model).__name__} reads {model.main_input_name}, not text")
    _check_whole_texts(type(model).__name__, head_of(model))
    return model, tokenizer_of(model, tokenizer)


def _check_whole_texts(name: object, head: str | None) -> None:
    if head not in (*UNCERTAIN, SINGLE_LABEL, LANGUAGE_MODEL):
        raise InputError(
            f"{name} is a model for {head}, and this needs a classifier of whole texts"
        )


def check_one_class(model: Any, command: str, advice: str = "") -> None:
    """Refuse a head whose answer is not its highest score."""
    problem = getattr(model.config, "problem_type", None)
    kind = "a single output" if model.config.num_labels == 1 else _OTHER_HEADS.get(problem or "")
    if kind:
        raise InputError(
            f"{command} needs a model that picks one class for each text, and this one has {kind}. "
            + (advice or "evaluate measures such a model.")
        )


def open_image_classifier(model: Any, processor: Any = None) -> tuple[nn.Module, Any]:
    kind, what = "AutoModelForImageClassification", "image classifier"
    model, processor = _open(model, processor, "image_processor", kind, what, _load_for_images)
    if not isinstance(model, nn.Module):
        raise InputError(
            "the model must be a torch.nn.Module, a pipeline, a Hub name or a folder; "
            f"got {type(model).__name__}"
        )
    if kind := _OTHER_HEADS.get(getattr(getattr(model, "config", None), "problem_type", ""), ""):
        raise InputError(
            f"this image model has {kind}, and only one that picks one class for each image can "
            "be measured"
        )
    if processor is None and hasattr(model, "peft_config"):
        processor = _home_of(model, "preprocessor") or None
    return model, processor


def open_generator(model: Any, tokenizer: Any = None, device: Any = None) -> tuple[Any, Any]:
    """A model that is given by name goes to the device: by default the GPU, if there is one."""
    named = isinstance(model, (str, os.PathLike))
    encodes = named and config_of_saved(expanded(model)).get("is_encoder_decoder")
    kind = "AutoModelForSeq2SeqLM" if encodes else "AutoModelForCausalLM"
    model, tokenizer = _open(model, tokenizer, "tokenizer", kind, "language model")
    if named and model.device.type == "cpu":  # a quantised one may have placed itself
        device = choose_device(device)
        # Half precision rounds by more than a mild defence changes, so the CPU goes without.
        model = model.float() if device.type == "cpu" else model.to(device)
    if not generates_text(model):
        raise InputError(f"{type(model).__name__} is not a model that generates text from text")
    check_vocabulary(model, tokenizer := tokenizer_of(model, tokenizer))
    return model, tokenizer


def _open(
    model: Any, reader: Any, attribute: str, kind: str, what: str, load: Any = load_adapted
) -> tuple[Any, Any]:
    if isinstance(model, (str, os.PathLike)):
        return load_pretrained(expanded(model), kind, what, load), reader
    if not isinstance(model, nn.Module) and hasattr(model, "model"):
        return model.model, reader or getattr(model, attribute, None)
    return model, reader


def tokenizer_of(model: Any, given: Any) -> Any:
    return open_preprocessor(_home_of(model, "tokenizer") if given is None else given, "tokenizer")


def _home_of(model: Any, part: str) -> str:
    """Where the model came from. An adapter that lacks this part has that of its base."""
    name = getattr(backbone_of(model), "name_or_path", None) or ""
    adapter = adapter_at(name) if name and hasattr(model, "peft_config") else None
    is_bare = adapter and not find_file(name, f"{part}_config.json")
    return adapter["base_model_name_or_path"] if adapter and is_bare else name


def _load_for_images(name: str, kind: Any, **options: Any) -> Any:
    # timm saves the number of classes twice, and transformers would pass both on and fail.
    if isinstance(arguments := config_of_saved(name).get("model_args"), dict):
        options["model_args"] = {k: v for k, v in arguments.items() if k != "num_classes"}
    return load_adapted(name, kind, **options)
