"""PGD training for images (Madry et al. 2018)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from .._tasks.image.task import read_budgets, read_norm
from ..attacks.image._gradient import TRAVEL
from ..attacks.image._spaces import L2, LINF, Ball
from ._training_data import Method, MicroBatch

DEFAULT_RADII = {LINF: 4 / 255, L2: 1.0}


@dataclass
class PixelPGD(Method):
    attack_steps: int = 7
    ascent_size: float | None = None
    epsilon: float | None = None
    norm: str = LINF

    def __post_init__(self) -> None:
        self.norm = read_norm(self.norm)
        self.epsilon = read_budgets(self.epsilon or DEFAULT_RADII[self.norm], self.norm)[0].value
        self.ball = Ball(self.epsilon, self.norm)
        self.ascent_size = self.ascent_size or TRAVEL * self.epsilon / self.attack_steps

    def attach(self, model: Any) -> None:
        self.model = model

    def train_on(self, batch: MicroBatch) -> None:
        assert self.ascent_size is not None
        clean = batch.inputs["pixel_values"]
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        images = self.ball.random(clean, [rng] * len(clean))
        self.model.eval()  # the search must not meet dropout, nor move batch statistics
        for _ in range(self.attack_steps):
            loss = batch.loss({"pixel_values": images.requires_grad_()})
            (gradient,) = torch.autograd.grad(loss, images)
            moved = images.detach() + self.ascent_size * self.ball.ascent(gradient)
            images = self.ball.project(clean, moved)
        self.model.train()
        batch.backward(partial(batch.loss, {"pixel_values": images}), True)
