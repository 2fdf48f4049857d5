"""What a run needs to do with any module: place it, and tell it from others."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from .._support import compat
from .._support.errors import InputError
from .._support.pretrained import backbone_of

SENTENCE_MODELS = ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
WEIGHTS_SAMPLED = 4096  # from each tensor


class BlackBox(nn.Module):
    """Stands for a model whose layers cannot be reached."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name_or_path = name


@contextmanager
def eval_mode(model: nn.Module, device: torch.device | None) -> Iterator[None]:
    """Inside, the model is in evaluation mode and on `device`."""
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        home = device_of(model)
        if device is not None and torch.empty(0, device=device).device != home:
            undo.callback(model.to, home)
            model.to(device)
        yield


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.zeros(0)).device


def name_of_model(model: nn.Module) -> str:
    named = backbone_of(model) if is_sentence_model(model) else model
    return getattr(named, "name_or_path", None) or type(model).__name__


def call_on_tokens(model: Any, batch: Mapping[str, torch.Tensor]) -> Any:
    """Call any text model with those of the tokenizer's outputs that it takes."""
    if is_sentence_model(model):
        return model(dict(batch))
    if isinstance(model, torch.jit.ScriptModule):  # it has no signature
        count = len(model.forward.schema.arguments) - 1  # type: ignore[attr-defined]
        order = ("input_ids", "attention_mask", "token_type_ids")
        return model(*[batch[name] for name in order if name in batch][:count])
    takes = inspect.signature(model.forward).parameters
    is_open = any(each.kind == each.VAR_KEYWORD for each in takes.values())
    named = [name for name, each in takes.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    if named[:1] in (["batch"], ["inputs"], ["features"], ["encoding"]) and len(named) == 1:
        return model(dict(batch))
    given: dict[str, Any] = {name: x for name, x in batch.items() if is_open or name in takes}
    if named and "input_ids" not in takes:
        given = {named[0]: batch["input_ids"]} | {k: x for k, x in given.items() if k in takes}
    if hasattr(model, "main_input_name") and (is_open or "return_dict" in takes):
        return model(**given, return_dict=True)
    for name in (name for name in named if name not in given):
        if re.search("type_ids|segment|^types$|^seg", name):
            given[name] = batch.get("token_type_ids", 0 * batch["input_ids"])
        elif re.search("^((src|input|key|padding|attn|att)_)*masks?$|^attn?$", name):
            mask = batch["attention_mask"]  # torch.nn's padding masks mark what to leave out
            given |= {name: mask == 0 if "padding" in name else mask} if name != "src_mask" else {}
    return model(**given)


def fingerprint(model: nn.Module) -> str:
    """Tells models apart by a sample of every weight and buffer, wherever they came from."""
    digest = hashlib.sha256()
    for name, values in stored_tensors(model):
        digest.update(name.encode())
        if values is not None:
            sampled = values.flatten()[:: values.numel() // WEIGHTS_SAMPLED + 1]
            digest.update(sampled.float().cpu().numpy().tobytes())
    return digest.hexdigest()


def stored_tensors(model: nn.Module) -> Iterator[tuple[str, torch.Tensor | None]]:
    """Each weight and buffer: its name, shape and type in words, and its values if it has any."""
    for name, weight in (*model.named_parameters(), *_telling_buffers(model)):
        about = f"{name} {tuple(weight.shape)} {weight.dtype}"
        if weight.is_meta:  # it is offloaded
            yield about, None
        else:
            is_dense = weight.layout == torch.strided
            yield about, (weight if is_dense else compat.stored_values(weight)).detach()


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
