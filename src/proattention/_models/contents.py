"""All that decides a model's output, by which a run's folder knows its own model.

`fingerprint` samples the weights, and stays as it is because stored runs hold it.
"""

import hashlib
import json
from typing import Any

import torch
from torch import nn

from .._support.files import Record
from .._support.pretrained import backbone_of
from .._support.seeds import digest
from .modules import stored_tensors

_PIECE = 2**24  # values hashed at once
# These say where a model came from, or are compared as the run's defence.
_IGNORED = (
    "_", "proattention", "transformers_version", "architectures", "dtype", "torch_dtype",
    "attn_implementation", "use_cache", "base_model_name", "inference_mode", "peft_version",
    "auto_mapping", "name_or_path", "custom_pipelines",
)  # fmt: skip
_PROBE = "A Naïve  text,\tcafé-like: don't STOP 12.5 ｆｉ 中文 \N{THUMBS UP SIGN}\n"  # noqa: RUF001


def contents_of(model: nn.Module, tokenizer: Any = None) -> Record:
    """A flat mapping. A newer library may add settings, so only shared keys are compared."""
    found: Record = {"weights": _weights_digest(model)}
    configs = {"config": getattr(backbone_of(model), "config", None)}
    configs |= {"generation": getattr(model, "generation_config", None)}
    configs |= {f"adapter {name}": x for name, x in getattr(model, "peft_config", {}).items()}
    for title, config in configs.items():
        found |= _flat(title, config.to_dict()) if hasattr(config, "to_dict") else {}  # type: ignore[union-attr]
    if hasattr(model, "peft_type"):
        found["active adapter"] = str(model.active_adapter)
    if hasattr(tokenizer, "tokenize"):
        found["tokenizer"] = tokenizer(_PROBE, _PROBE, verbose=False)["input_ids"]
        found["chat template"] = digest(tokenizer.chat_template)
    return json.loads(json.dumps(found, default=_as_text))


def _weights_digest(model: nn.Module) -> str:
    found = hashlib.sha256()
    for _, values in stored_tensors(model):
        for piece in () if values is None else values.flatten().split(_PIECE):
            exact = piece.dequantize() if piece.is_quantized else piece
            found.update(exact.cpu().contiguous().view(torch.uint8).numpy().data)
    return found.hexdigest()


def _flat(title: str, settings: Any) -> Record:
    if not isinstance(settings, dict):
        return {title: repr(settings) if isinstance(settings, float) else settings}  # NaN too
    kept = ((str(key), x) for key, x in settings.items() if not str(key).startswith(_IGNORED))
    return {name: x for key, value in kept for name, x in _flat(f"{title}.{key}", value).items()}


def _as_text(value: Any) -> Any:
    return sorted(map(str, value)) if isinstance(value, set) else type(value).__name__
