"""The sets of images that attackers may choose from. Pixels always stay within 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ._protocol import Rng, Rngs

LINF, L2 = "linf", "l2"


def each(values: Tensor) -> Tensor:
    """One value for each image, shaped to go with a batch of images."""
    return values.view(-1, 1, 1, 1)


def draw(rngs: Rngs, like: Tensor, one: Callable[[Rng], np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack([one(rng) for rng in rngs])).to(like)


@dataclass(frozen=True)
class Ball:
    radius: float
    norm: str = LINF

    def size(self, change: Tensor) -> Tensor:
        return torch.linalg.vector_norm(change.flatten(1), 2 if self.norm == L2 else np.inf, dim=1)

    def project(self, originals: Tensor, images: Tensor) -> Tensor:
        change = images.clamp(0, 1) - originals
        if self.norm == LINF:
            change = change.clamp(-self.radius, self.radius)
        else:
            change = change * each(self.radius / self.size(change).clamp(min=self.radius))
        return (originals + change).clamp(0, 1)

    def ascent(self, gradient: Tensor) -> Tensor:
        """The step of size 1 that gains most."""
        if self.norm == LINF:
            return gradient.sign()
        # Scaled first, so that neither a tiny gradient nor a huge one is lost in its squares.
        tiny = torch.finfo(gradient.dtype).tiny
        gradient = gradient / each(gradient.abs().amax((1, 2, 3)).clamp(min=tiny))
        return gradient / each(self.size(gradient).clamp(min=1))

    def random(self, originals: Tensor, rngs: Rngs) -> Tensor:
        shape = originals.shape[1:]
        if self.norm == LINF:
            change = draw(rngs, originals, lambda rng: rng.uniform(-1, 1, shape))
        else:
            change = self.ascent(draw(rngs, originals, lambda rng: rng.standard_normal(shape)))
        return self.project(originals, originals + self.radius * change)


@dataclass(frozen=True)
class OnePatch:
    """Any pixels inside one square, which may lie anywhere."""

    side: int

    def project(self, originals: Tensor, images: Tensor) -> Tensor:
        changed = (images != originals).any(1)
        top, left = (changed.any(axis).int().argmax(1) for axis in (2, 1))
        return torch.where(self.mask(top, left, originals), images.clamp(0, 1), originals)

    def mask(self, top: Tensor, left: Tensor, like: Tensor) -> Tensor:
        rows = torch.arange(like.shape[2], device=like.device)[:, None] - each(top)
        columns = torch.arange(like.shape[3], device=like.device) - each(left)
        return (rows >= 0) & (rows < self.side) & (columns >= 0) & (columns < self.side)


@dataclass(frozen=True)
class AnyImage:
    """For fixed corruptions, which search for nothing and so need no limit."""

    def project(self, originals: Tensor, images: Tensor) -> Tensor:
        return images.clamp(0, 1)
