"""What a run needs to do with any module: place it, and tell it from others."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from .._support import compat
from .._support.errors import InputError

SENTENCE_MODELS = ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
WEIGHTS_SAMPLED = 4096  # from each tensor


@contextmanager
def eval_mode(model: nn.Module, device: torch.device | None) -> Iterator[None]:
    """Inside, the model is in evaluation mode and on `device`."""
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        home = next(model.parameters()).device
        if device is not None and torch.empty(0, device=device).device != home:
            undo.callback(model.to, home)
            model.to(device)
        yield


def name_of_model(model: nn.Module) -> str:
    return getattr(model, "name_or_path", None) or type(model).__name__


def fingerprint(model: nn.Module) -> str:
    """Tells models apart by a sample of every weight and buffer, wherever they came from."""
    digest = hashlib.sha256()
    for name, weight in (*model.named_parameters(), *_telling_buffers(model)):
        digest.update(f"{name} {tuple(weight.shape)} {weight.dtype}".encode())
        if not weight.is_meta:  # offloaded weights have no values here
            dense = weight if weight.layout == torch.strided else compat.stored_values(weight)
            values = dense.detach().flatten()[:: dense.numel() // WEIGHTS_SAMPLED + 1]
            digest.update(values.float().cpu().numpy().tobytes())
    return digest.hexdigest()


def _telling_buffers(model: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """All but unsaved tables of indices, which come and go between releases of a library."""
    for path, module in model.named_modules():
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.is_floating_point() or name not in compat.unsaved_buffers(module):
                yield f"{path}.{name}", buffer


def is_sentence_model(given: object) -> bool:
    library = sys.modules.get("sentence_transformers")
    kinds = (getattr(library, name) for name in SENTENCE_MODELS if hasattr(library, name))
    return isinstance(given, tuple(kinds))


def transformer_in(sentence_model: Any) -> Any:
    """Its first module, which tokenizes and holds the Hugging Face model."""
    first = next(sentence_model.children())
    if not all(hasattr(first, name) for name in ("preprocess", "processor", "model")):
        raise InputError(
            "repair needs a model whose first module is a Transformer, and sentence-transformers "
            "5.4 or later"
        )
    return first
