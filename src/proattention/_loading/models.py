"""Open a model and its preprocessor, from objects, a pipeline, Hub names or folders."""

import os
from typing import Any

import torch
from torch import nn

from .._models.text import check_vocabulary
from .._support.errors import InputError
from .._support.files import expanded
from .._support.pretrained import generates_text, load_pretrained, open_preprocessor, read_config
from .saved import load_any


def open_classifier(model: Any, tokenizer: Any) -> tuple[Any, Any]:
    kind = "AutoModelForSequenceClassification"
    model, tokenizer = _open(model, tokenizer, "tokenizer", kind, "text classifier")
    if not hasattr(getattr(model, "config", None), "id2label"):
        raise InputError(
            "the model must be a Hugging Face text classifier, a pipeline, a Hub name or a folder; "
            f"got {type(model).__name__}"
        )
    if model.main_input_name != "input_ids":
        raise InputError(f"{type(model).__name__} reads {model.main_input_name}, not text")
    return model, _tokenizer_of(model, tokenizer)


def open_image_classifier(model: Any, processor: Any = None) -> tuple[nn.Module, Any]:
    kind, what = "AutoModelForImageClassification", "image classifier"
    model, processor = _open(model, processor, "image_processor", kind, what, _load_for_images)
    if not isinstance(model, nn.Module):
        raise InputError(
            "the model must be a torch.nn.Module, a pipeline, a Hub name or a folder; "
            f"got {type(model).__name__}"
        )
    return model, processor


def open_generator(model: Any, tokenizer: Any = None) -> tuple[Any, Any]:
    named = isinstance(model, (str, os.PathLike))
    encodes = named and read_config(expanded(model)).get("is_encoder_decoder")
    kind = "AutoModelForSeq2SeqLM" if encodes else "AutoModelForCausalLM"
    model, tokenizer = _open(model, tokenizer, "tokenizer", kind, "language model")
    if named and model.device.type == "cpu" and not torch.accelerator.is_available():
        model = model.float()  # half precision rounds by more than a mild defence changes
    if not generates_text(model):
        raise InputError(f"{type(model).__name__} is not a model that generates text from text")
    check_vocabulary(model, tokenizer := _tokenizer_of(model, tokenizer))
    return model, tokenizer


def _open(
    model: Any, reader: Any, attribute: str, kind: str, what: str, load: Any = load_any
) -> tuple[Any, Any]:
    if isinstance(model, (str, os.PathLike)):
        return load_pretrained(expanded(model), kind, what, load), reader
    if not isinstance(model, nn.Module) and hasattr(model, "model"):
        return model.model, reader or getattr(model, attribute, None)
    return model, reader


def _tokenizer_of(model: Any, given: Any) -> Any:
    return open_preprocessor((model.name_or_path or "") if given is None else given, "tokenizer")


def _load_for_images(name: str, kind: Any, **options: Any) -> Any:
    # timm saves the number of classes twice, and transformers would pass both on and fail.
    if isinstance(arguments := read_config(name).get("model_args"), dict):
        options["model_args"] = {k: v for k, v in arguments.items() if k != "num_classes"}
    return load_any(name, kind, **options)
