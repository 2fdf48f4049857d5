"""Borrow the user's model for a run, and hand it back as it was."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from .._adapters.layer import UndefendedWarning
from .._config import Config
from .._errors import InputError
from .._rivals import ATTENTIONS
from .._rivals.catalogue import rival_of, title_of
from .._robustify import config_of, disabled, restore, robustify
from .._settings import PenaltyLike
from .._status import status
from ._task import Record, Scorer

WEIGHTS_SAMPLED = 4096  # from each tensor


@contextmanager
def borrowed(
    model: nn.Module, device: torch.device | None, penalty: PenaltyLike | Config | None, **rest: Any
) -> Iterator[None]:
    """Inside, the model is defended, in evaluation mode and on `device`.

    With no penalty, a model that has a defence keeps it, apart from any other settings given.
    """
    if (rival := rival_of(model) or "") in ATTENTIONS:
        raise InputError(
            f"this model has {title_of(rival)}, which ProAttention cannot be added to. Name an "
            "ordinary model, and give this one to `evaluate` as a --baseline."
        )
    with lent(model, device), ExitStack() as undo:
        own = config_of(model)
        if own is None or any(value is not None for value in (penalty, *rest.values())):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UndefendedWarning)  # the report names missed layers
                robustify(model, own if penalty is None else penalty, **rest)
            undo.callback(lambda: restore(model) if own is None else robustify(model, own))
        yield


@contextmanager
def lent(model: nn.Module, device: torch.device | None) -> Iterator[None]:
    """Inside, the model is in evaluation mode and on `device`."""
    if any(row.state == "disabled" for row in status(model)):
        raise InputError("the defence is disabled just now; evaluate outside that `with` block")
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        home = next(model.parameters()).device
        if device is not None and torch.empty(0, device=device).device != home:
            undo.callback(model.to, home)
            model.to(device)
        yield


@dataclass(frozen=True)
class Undefended:
    """A defended model's scorer, with the defence switched off for each call."""

    model: nn.Module
    score: Scorer

    def __call__(self, inputs: Sequence[Any]) -> np.ndarray:
        with disabled(self.model):
            return self.score(inputs)


def describe_defence(model: nn.Module) -> tuple[Record, list[str]]:
    """The settings and warnings for a report. Run the model first, so its back end is known."""
    found = status(model)
    assert found.config is not None
    settings = {
        "summary": found.summary,
        "config": found.config.to_dict(),
        "backends": sorted({row.backend for row in found if row.backend}),
    }
    missed = [f"The layer {row.name} ran undefended: {row.reason}." for row in found.missed]
    return settings, missed


def fingerprint(model: nn.Module) -> str:
    """Tells models apart by a sample of every weight and buffer, wherever they came from."""
    digest = hashlib.sha256()
    for name, weight in (*model.named_parameters(), *_telling_buffers(model)):
        digest.update(f"{name} {tuple(weight.shape)} {weight.dtype}".encode())
        if not weight.is_meta:  # offloaded weights have no values here
            dense = weight if weight.layout == torch.strided else weight.to_sparse()._values()
            values = dense.detach().flatten()[:: dense.numel() // WEIGHTS_SAMPLED + 1]
            digest.update(values.float().cpu().numpy().tobytes())
    return digest.hexdigest()


def _telling_buffers(model: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """All but unsaved tables of indices, which come and go between releases of a library."""
    for path, module in model.named_modules():
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.is_floating_point() or name not in module._non_persistent_buffers_set:
                yield f"{path}.{name}", buffer
