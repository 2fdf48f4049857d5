"""Score views of inputs: the parts or masked copies that a certified defence shows its model.

A certificate compares what the model says of one view in two different calls, and the last digits
of a logit depend on the batch. So a view whose decision is close is scored again alone, which gives
the same digits every time. Every other view is too far from a tie for a batch to turn it.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import nn

from .._support.errors import InputError
from .._support.kinds import IMAGES
from ._protocol import NotCertified
from ._target import Target

Key = TypeVar("Key", bound=Hashable)

AT_ONCE, IMAGES_AT_ONCE = 256, 16  # views that exist at one time
MOST_KEPT = 2**22  # logits, over all the views that are remembered
MOST_VIEWS_KEPT = 50_000
_DEVICES = ("cpu", "cuda", "mps", "xpu")
LEAST_ROUNDING = 1e-3  # a batch moves a float32 logit by a few millionths
_NARROWED = {"bf16": torch.bfloat16, "tf32": torch.float16}


def lead(logits: np.ndarray) -> np.ndarray:
    """How far each row's top class is ahead of the next."""
    top = np.partition(logits, -2, axis=1)
    return top[:, -1] - top[:, -2]


def rounding_of(model: nn.Module) -> float:
    """The most that a batch is taken to move a logit of size 1. Larger ones move in proportion."""
    if _rows_meet(model):
        return math.inf  # so each view is scored alone
    weights = [each for each in model.parameters() if each.is_floating_point()]
    kinds = {each.dtype for each in weights}
    kinds |= {torch.float16 for each in weights if not each.is_cpu}  # TF32 has as few digits
    kinds |= set(map(torch.get_autocast_dtype, filter(torch.is_autocast_enabled, _DEVICES)))
    backend: Any = torch.backends.mkldnn  # as `set_float32_matmul_precision` leaves it
    kinds |= {_NARROWED.get(getattr(backend.matmul, "fp32_precision", ""), torch.float32)}
    return max([LEAST_ROUNDING, *(16 * torch.finfo(kind).eps for kind in kinds)])


def _rows_meet(model: nn.Module) -> bool:
    """A quantiser may round by the whole batch's range, and LongRoPE follows its longest row."""
    modules = list(model.modules())
    homes = {kind.__module__ for kind in map(type, [*modules, *model.parameters()])}
    return (
        any(sign in home for home in homes for sign in ("quant", "bitsandbytes", "torchao"))
        or any(getattr(vars(x).get("config"), "quantization_config", None) for x in modules)
        or any(vars(each).get("rope_type") == "longrope" for each in modules)
    )


def sizes_of(logits: np.ndarray) -> np.ndarray:
    """By how much each row's rounding is larger than that of a logit of size 1."""
    return np.abs(np.where(np.isfinite(logits), logits, 0)).max(axis=1).clip(min=1)


def numbers_in(scores: Any) -> np.ndarray:
    """NaN would be read as the first class, and an attacker may bring it about by an overflow."""
    logits = np.array(scores.cpu().double().numpy() if torch.is_tensor(scores) else scores, float)
    if np.isnan(logits).any():
        raise InputError("the model's scores for an input, or a part of it, are not numbers (NaN)")
    return logits


def too_costly(views: int, most: int, remedy: str) -> NotCertified | None:
    """Ask before making any view, with a count or an upper bound that is quick to work out."""
    if views <= most:
        return None
    return NotCertified(f"a proof would take {views:,} views, and the limit is {most:,}; {remedy}")


class Views(Generic[Key]):
    """The logits of views, each of which is named by a key and made only when it is scored.

        views = Views(target, lambda hidden: grey(image, hidden))
        labels = views(windows).argmax(1)
        agree = all((logits.argmax(1) == label).all() for _, logits in views.batches(pairs))

    Equal keys must name equal views. Keep one object for one call, or for one certificate: it does
    not notice a change to the model. Its logits are float64 and carry no gradient.

    Args:
        make: From a key to one input of `target`. By default the key is the input.
        margin: From rows of logits to how far each is from another decision.
        run: Takes a list of what `make` gives, in place of `target`.
        at_once: The most views in one call of the model.
    """

    def __init__(
        self, target: Target, make: Callable[[Key], Any] = lambda key: key, *,
        margin: Callable[[np.ndarray], np.ndarray] = lead,
        run: Callable[[list[Any]], Any] | None = None, at_once: int | None = None,
    ) -> None:  # fmt: skip
        self.target, self.make, self.margin, self.run = target, make, margin, run
        self.at_once = at_once or (IMAGES_AT_ONCE if target.kind == IMAGES else AT_ONCE)
        self.rounding = rounding_of(target.model)
        self._room = min(MOST_VIEWS_KEPT, MOST_KEPT // max(target.classes, 1))
        self._known: dict[Key, np.ndarray] = {}

    def __call__(self, keys: Iterable[Key]) -> np.ndarray:
        """A row for each key, in order."""
        found = [logits for _, logits in self.batches(keys)]
        return np.concatenate(found) if found else np.empty((0, self.target.classes))

    def batches(self, keys: Iterable[Key]) -> Iterator[tuple[list[Key], np.ndarray]]:
        """Some keys and their rows at a time, in order. Leave early, and the rest cost nothing."""
        waiting = iter(keys)
        while batch := list(islice(waiting, self.at_once)):
            if new := [key for key in dict.fromkeys(batch) if key not in self._known]:
                self._known.update(zip(new, self._settled(new), strict=True))
            logits = np.stack([self._known[key] for key in batch])
            for oldest in list(islice(self._known, max(len(self._known) - self._room, 0))):
                del self._known[oldest]
            yield batch, logits

    def _settled(self, keys: Sequence[Key]) -> np.ndarray:
        views = list(map(self.make, keys))
        if math.isinf(self.rounding):
            return np.concatenate([self._score([view]) for view in views])
        logits = self._score(views)
        if len(views) > 1:
            for place in np.flatnonzero(~(self.margin(logits) > self.rounding * sizes_of(logits))):
                logits[place] = self._score([views[place]])[0]
        return logits

    @torch.no_grad()
    def _score(self, views: list[Any]) -> np.ndarray:
        if self.run:
            found = self.run(views)
        else:
            found = self.target(torch.stack(views) if self.target.kind == IMAGES else views)
        return numbers_in(found)
