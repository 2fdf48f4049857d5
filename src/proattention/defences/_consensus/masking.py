"""Double masking (PatchCleanser, Xiang et al. 2022), for any input whose windows can be hidden.

Why it is sound: some window W covers all that the attacker added. Suppose that W, hidden alone or
with any other window, leaves the label y. Then `answer` cannot return another label in its second
round, since that label would have to survive the pair with W. And if the commonest label is not y,
then W disagrees with it and survives every pair. So `answer` returns y.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from .._views import Views

Pair = tuple[int, int]  # of windows. A window with itself is that window alone.

LEAST_LOG_CHANCE = -1e4
LEAST_LEAD = 0.01  # of the answer in the soft scores, which no later rounding takes away


class Masked(Protocol):
    """One input and its windows."""

    @property
    def count(self) -> int:
        """How many windows it has."""

    def without(self, first: int, second: int) -> Hashable:
        """The key of the view in which these two windows are hidden."""


def cover(size: int, length: int, count: int) -> list[range]:
    """Up to `count` windows, such that any `length` places in a row lie inside one of them.

    The places where such a run can start are shared out evenly, so that no window is wider than it
    has to be.
    """
    starts = max(size - length + 1, 1)
    count = min(count, starts)
    edges = [starts * index // count for index in range(count + 1)]
    return [range(first, min(after - 1 + length, size)) for first, after in pairwise(edges)]


def singles(input: Masked) -> list[Hashable]:
    return [input.without(window, window) for window in range(input.count)]


def answer(views: Views[Any], input: Masked) -> int:
    logits = views(singles(input))
    labels = logits.argmax(1)
    commonest = int(np.bincount(labels).argmax())
    claims = []
    for window in np.flatnonzero(labels != commonest).tolist():
        others = _leads(logits, labels[window]).argsort().tolist()
        claims.append((labels[window], [input.without(window, other) for other in others]))
    # Most of them fail with the window that is least on their side, so that is tried first.
    tried = views(pairs[0] for _, pairs in claims).argmax(1)
    for (label, pairs), first in zip(claims, tried, strict=True):
        if first == label and first_wrong(views, pairs, label) is None:
            return int(label)
    return commonest


def first_wrong(views: Views[Any], keys: Iterable[Hashable], label: int) -> Any:
    """The first view that gets another label, or None. Later ones may not be scored at all."""
    for batch, logits in views.batches(keys):
        if len(wrong := np.flatnonzero(logits.argmax(1) != label)):
            return batch[wrong[0]]
    return None


def weakest_first(views: Views[Any], input: Masked, label: int) -> list[Pair]:
    """Every pair of windows. Those that hide the most evidence usually end a failing proof."""
    leads = _leads(views(singles(input)), label)
    pairs = [(first, second) for first in range(input.count) for second in range(first + 1)]
    return sorted(pairs, key=lambda pair: leads[pair[0]] + leads[pair[1]])


def _leads(logits: np.ndarray, label: int) -> np.ndarray:
    finite = np.nan_to_num(logits.astype(np.float32)).astype(float)
    return finite[:, label] - np.delete(finite, label, axis=1).max(1)


def soft_scores(first_round: Tensor, label: int) -> Tensor:
    """Log-probabilities whose top class is `label`, and which still move with every view.

    They are the views' mean, with the label's lead mapped smoothly onto the positive numbers. A
    clear lead is hardly changed. Votes alone would give a search nothing to follow, and the
    defence would then look more robust than it is.
    """
    finite = first_round.clamp(LEAST_LOG_CHANCE, -LEAST_LOG_CHANCE)
    mean = finite.log_softmax(1).mean(0)
    is_label = torch.arange(len(mean), device=mean.device) == label
    others = mean - mean[~is_label].max()
    lead = others[label]
    raised = (lead + (lead.square() + 1).sqrt()) / 2 + LEAST_LEAD
    return torch.where(is_label, raised, others).log_softmax(0)


def two_sided(logits: Tensor) -> Tensor:
    """A model with one output chooses between that label and its absence, at a logit of 0."""
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def as_given(scores: Sequence[Tensor], classes: int) -> Tensor:
    """Undo `two_sided`."""
    found = torch.stack(list(scores))
    return found[:, 1:] - found[:, :1] if classes == 1 else found
