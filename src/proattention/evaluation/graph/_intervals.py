"""A 95% interval for a mean over test nodes that share a graph, in splits that overlap."""

import math
from collections.abc import Sequence

import numpy as np

from ..._errors import import_extra
from .._intervals import Z


def mean_interval(
    values: Sequence[np.ndarray], nodes: Sequence[np.ndarray], pairs: np.ndarray
) -> tuple[float, float]:
    """The mean and its interval's half-width. Each split gives a value for each of its nodes.

    Two doubts are added. One is which nodes the graph happens to have: a node counts once however
    many splits test it, and neighbours may err together. The other is the luck of a split, its
    training and its attacks. They overlap a little, so the interval errs on the wide side.
    """
    every, places = np.concatenate(values).astype(float), np.concatenate(nodes)
    mean = every.mean()
    residuals = np.bincount(places, every - mean, minlength=pairs.max() + 1) / len(every)
    together = 2 * (residuals[pairs[0]] * residuals[pairs[1]]).sum()
    # Two made-up nodes, one each way, keep it honest when all real ones agree.
    variance = (residuals**2).sum() + max(together, 0) + 2 / len(np.unique(places)) ** 2
    return float(mean), math.hypot(Z * math.sqrt(variance), _between([v.mean() for v in values]))


def _between(means: Sequence[float]) -> float:
    if len(means) < 2:
        return 0.0
    special = import_extra("scipy.special", "graphs", "Evaluating on a graph")
    return special.stdtrit(len(means) - 1, 0.975) * np.std(means, ddof=1) / math.sqrt(len(means))
