"""95% intervals for an accuracy, and for the difference between two on the same examples."""

import math

import numpy as np

Z = 1.959964


def wilson(correct: int, n: int) -> tuple[float, float]:
    centre = (correct + Z**2 / 2) / (n + Z**2)
    half = Z * math.sqrt(correct * (n - correct) / n + Z**2 / 4) / (n + Z**2)
    return (centre - half if correct else 0.0), (centre + half if correct < n else 1.0)


def paired(gained: int, lost: int, n: int) -> tuple[float, float]:
    """Bonett and Price's (2012) interval, from the examples on which the two models differ.

    Adding one to each count keeps it honest when few examples differ, or none.
    """
    up, down = (gained + 1) / (n + 2), (lost + 1) / (n + 2)
    half = Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
    return max(up - down - half, -1.0), min(up - down + half, 1.0)


def ratio(
    totals: "np.typing.ArrayLike", sizes: "np.typing.ArrayLike"
) -> tuple[float, float, float]:
    """A mean over items that come in groups, and its bounds, from four or more groups' sums."""
    sums, counts = np.asarray(totals, dtype=float), np.asarray(sizes, dtype=float)
    mean, n = float(sums.sum() / counts.sum()), len(sums)
    error = math.sqrt(((sums - mean * counts) ** 2).sum() * n / (n - 1)) / float(counts.sum())
    return mean, mean - _student(n - 1) * error, mean + _student(n - 1) * error


def _student(freedom: int) -> float:
    """Student's t in place of Z, by its series in 1 / freedom: within 0.1% from 3 on."""
    return Z + 2.37227 / freedom + 2.8225 / freedom**2 + 2.55585 / freedom**3 + 1.58953 / freedom**4
