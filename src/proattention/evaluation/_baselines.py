"""Other defences to measure beside ours, and what may be given to name one."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._config import FILE_NAME, Config
from .._errors import InputError
from .._penalties import Penalty
from .._rivals import ATTENTIONS, TOKEN_POOLING
from .._rivals.shielding import SampleShielding
from ._contenders import OtherModel, Swap, blaming
from ._task import PLAIN, ROBUST, Scorer

Defence = Callable[[Sequence[Any], Scorer], Any]
Baselines = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | Mapping[str, Any]


def scrambled(inputs: Sequence[Any], plain: Scorer) -> np.ndarray:
    """A control with no robustness at all: the plain decisions, with meaningless confidences."""
    logits = plain(inputs)
    digests = (hashlib.sha256(ascii(input).encode()).digest() for input in inputs)
    margins = np.array([1 + 8 * int.from_bytes(digest[:4]) / 2**32 for digest in digests])
    return np.eye(logits.shape[1])[logits.argmax(axis=1)] * margins[:, None] + 0 * logits


SWAPS = {name: Swap(name) for name in ATTENTIONS}
BASELINES: dict[str, Any] = {
    "scrambled": scrambled,
    "sample-shielding": SampleShielding(samples=100),
    "sample-shielding-30": SampleShielding(samples=30),
    **SWAPS,
}


def check_baselines(given: Any, known: Mapping[str, Any] = BASELINES) -> dict[str, Any]:
    """By name: a function, a `Config`, a `Swap` or an `OtherModel`. No model is loaded yet."""
    if not isinstance(given, Mapping):
        several = isinstance(given, Iterable) and not isinstance(given, (str, torch.nn.Module))
        given = dict(map(_named, given if several else [given]))
    for name in given:
        if not isinstance(name, str) or name in ("", PLAIN, ROBUST):
            raise InputError(f"a baseline cannot be named {name!r:.60}; give {{name: baseline}}")
    return {name: _recognise(name, baseline, known) for name, baseline in given.items()}


def _named(baseline: Any) -> tuple[str, Any]:
    if not isinstance(baseline, (str, os.PathLike)):
        kind = type(baseline).__name__
        raise InputError(f"a baseline cannot be named by a {kind}; give {{name: baseline}}")
    return os.fspath(baseline), baseline


def _recognise(name: str, given: Any, known: Mapping[str, Any]) -> Any:
    if isinstance(given, str) and given in known:
        return known[given]
    if isinstance(given, (str, os.PathLike)):
        with blaming(name):
            if found := _at_path(given):
                return found
    elif isinstance(given, (Config, Penalty)):
        return given if isinstance(given, Config) else Config(given)
    elif isinstance(given, tuple) and len(given) == 2:
        return OtherModel(*given)
    elif _is_model(given):
        return OtherModel(given)
    elif callable(given):
        return given
    if given == TOKEN_POOLING:
        raise InputError(
            f"{given} has weights of its own, so it cannot be swapped in. Fine-tune a ViT with it "
            "by `proattention train --attention`, and give that folder as the baseline."
        )
    raise InputError(
        f"unknown baseline {given!r:.80}; choose from {', '.join(known)}, or give a model's "
        "folder, its Hub name (OWNER/NAME) or a file of settings"
    )


def _at_path(given: str | os.PathLike[str]) -> Config | OtherModel | None:
    # These do not raise for an unknown user or a name that is too long, as Path's do.
    place, exists = os.path.expanduser(given), os.path.exists  # noqa: PTH111
    path = Path(place)
    only_settings = exists(path / FILE_NAME) and not exists(path / "config.json")
    if only_settings or path.suffix == ".json" or (exists(path) and path.is_file()):
        return Config.load(path)
    is_place = (place and exists(place)) or "/" in place or not isinstance(given, str)
    return OtherModel(place) if is_place else None


def _is_model(given: Any) -> bool:
    """A pipeline or a module, unless that takes the inputs and the plain model like a function."""
    if not isinstance(given, torch.nn.Module):
        return hasattr(given, "task") and isinstance(getattr(given, "model", None), torch.nn.Module)
    required = [
        each
        for each in inspect.signature(given.forward).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return len(required) != 2


@dataclass(frozen=True)
class Baseline:
    """A defence as a scorer, with its output checked."""

    name: str
    defence: Defence
    plain: Scorer
    classes: int

    def __call__(self, inputs: Sequence[Any]) -> np.ndarray:
        output = self.defence(inputs, self.plain)
        logits = np.asarray(output.detach().float().cpu() if torch.is_tensor(output) else output)
        if logits.shape != (len(inputs), self.classes):
            raise InputError(
                f"the {self.name} baseline must return logits of shape "
                f"{(len(inputs), self.classes)}; got {logits.shape}"
            )
        return logits.astype(np.float64)
