"""95% intervals for an accuracy, and for the difference between two on the same examples."""

import math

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
