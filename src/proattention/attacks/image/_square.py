"""Square Attack (Andriushchenko et al. 2020): random search that needs scores but no gradient."""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np
import torch

from ._protocol import ImageVictim, Rng, Rngs
from ._spaces import LINF, Ball, each

FIRST_SHARE = 0.8  # of the image, that a square covers
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # the queries after which it halves
TILES = 5  # along the shorter side, in the start for L2


def square(victim: ImageVictim, ball: Ball, rngs: Rngs, *, queries: int) -> None:
    start, move = (_stripes, _repaint) if ball.norm == LINF else (_tiles, _move_mass)
    originals = victim.images
    _, height, width = shape = tuple(originals.shape[1:])

    def loss_of(changes: np.ndarray) -> torch.Tensor:
        change = ball.radius * torch.from_numpy(changes).to(originals)
        return victim.loss(ball.project(originals, originals + change)).cpu()

    changes = np.stack([start(shape, rng) for rng in rngs]).astype(np.float32)  # of size 1
    best = loss_of(changes)
    for query in range(1, queries):
        if victim.finished:
            return
        share = FIRST_SHARE / 2 ** bisect_left(HALVINGS, query)
        side = min(max(round(math.sqrt(share * height * width)), 1), height, width)
        proposed = changes.copy()
        for change, rng in zip(proposed, rngs, strict=True):
            move(change, side, rng)
        loss = loss_of(proposed)
        changes = np.where(each(loss > best).numpy(), proposed, changes)
        best = best.maximum(loss)


def _signs(rng: Rng, *shape: int) -> np.ndarray:
    return 2 * rng.integers(2, size=shape) - 1


def _window(change: np.ndarray, side: int, rng: Rng) -> np.ndarray:
    top, left = (rng.integers(length - side + 1) for length in change.shape[1:])
    return change[:, top : top + side, left : left + side]


def _stripes(shape: tuple[int, ...], rng: Rng) -> np.ndarray:
    return np.broadcast_to(_signs(rng, shape[0], 1, shape[2]), shape)


def _repaint(change: np.ndarray, side: int, rng: Rng) -> None:
    window, colour = _window(change, side, rng), _signs(rng, len(change), 1, 1)
    window[:] = -colour if (window == colour).all() else colour  # never waste a query


def _tiles(shape: tuple[int, ...], rng: Rng) -> np.ndarray:
    channels, height, width = shape
    side, change = max(min(height, width) // TILES, 1), np.zeros(shape)
    for top in range(height % side // 2, height - side + 1, side):
        for left in range(width % side // 2, width - side + 1, side):
            change[:, top : top + side, left : left + side] = _dipole(channels, side, rng)
    return change / np.linalg.norm(change)


def _move_mass(change: np.ndarray, side: int, rng: Rng) -> None:
    """Empty one square, and spend its share of the budget on a new pattern in another."""
    side = min(max(side, 3), *change.shape[1:])
    energy = _energy(change)
    window = _window(change, side, rng)
    pattern = _dipole(len(change), side, rng) + window / np.sqrt(_energy(window) + 1e-12)
    _window(change, side, rng)[:] = window[:] = 0
    freed = np.maximum(energy - _energy(change), 0) + max(1 - energy.sum(), 0) / len(change)
    window[:] = pattern * np.sqrt(freed / (_energy(pattern) + 1e-12))


def _energy(change: np.ndarray) -> np.ndarray:
    return np.square(change).sum((1, 2), keepdims=True)


def _dipole(channels: int, side: int, rng: Rng) -> np.ndarray:
    """A peak beside a trough, lying either way, with a random sign in each channel."""
    pattern = _upright_dipole(side)
    return (pattern.T if rng.integers(2) else pattern) * _signs(rng, channels, 1, 1)


@lru_cache(maxsize=32)
def _upright_dipole(side: int) -> np.ndarray:
    def peak(height: int) -> np.ndarray:
        rows, columns = (np.abs(np.arange(length) - length // 2) for length in (height, side))
        heights = np.cumsum(1 / np.arange(side // 2 + 1, 0, -1) ** 2)[::-1]
        return heights[np.maximum.outer(rows, columns)]

    pattern = np.concatenate([peak(side // 2), -peak(side - side // 2)])
    return pattern / np.linalg.norm(pattern)
