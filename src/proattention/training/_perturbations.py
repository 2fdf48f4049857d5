"""Methods that perturb the input: PGD, FreeLB and TA-VAT in word embeddings, and PGD in pixels."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._support.errors import InputError
from .._tasks.image.task import read_budgets, read_norm
from ..attacks.image._gradient import TRAVEL
from ..attacks.image._spaces import L2, LINF, Ball
from ._training_data import Method, MicroBatch

EXAMPLE, TOKEN = (1, 2), (2,)  # what a norm is taken over
TINY = 1e-12
DEFAULT_RADII = {LINF: 4 / 255, L2: 1.0}


def norm(values: Tensor, over: tuple[int, ...]) -> Tensor:
    return torch.linalg.vector_norm(values, dim=over, keepdim=True)


def unit(values: Tensor, over: tuple[int, ...]) -> Tensor:
    return values / norm(values, over).clamp(min=TINY)


def _real_tokens(batch: MicroBatch) -> Tensor:
    return batch.inputs["attention_mask"][..., None].float()


@dataclass
class InEmbeddings(Method):
    """A method that needs the loss as a function of a change to the word embeddings."""

    def attach(self, model: Any) -> None:
        self.words = model.get_input_embeddings().weight
        # An encoder-decoder looks its words up through other modules that share this table.
        self.lookups = [
            module
            for module in model.modules()
            if isinstance(module, nn.Embedding) and module.weight is self.words
        ]

    def loss(self, batch: MicroBatch, change: Tensor, weight: float = 1) -> Tensor:
        """A hook adds the change, because positions and pooling may depend on the token ids."""
        unused = [change * _real_tokens(batch)]

        def add(_: nn.Module, __: Any, embedded: Tensor) -> Tensor:
            fits = unused and embedded.shape == change.shape
            return embedded + unused.pop() if fits else embedded

        with ExitStack() as hooks:
            for lookup in self.lookups:
                hooks.enter_context(lookup.register_forward_hook(add))
            loss = batch.loss()
        if unused:
            raise InputError("this model's word embeddings cannot be perturbed; try another method")
        return weight * loss


@dataclass
class _Perturbing(InEmbeddings):
    attack_steps: int = 5
    ascent_size: float = 0.03
    initial_size: float = 0.05
    epsilon: float | None = None

    def start(self, batch: MicroBatch) -> Tensor:
        real, width = _real_tokens(batch), self.words.shape[1]
        noise = 2 * torch.rand(*real.shape[:2], width, device=real.device) - 1
        return noise * real * self.initial_size / (real.sum(1, keepdim=True) * width).sqrt()

    def backward_at(self, batch: MicroBatch, change: Tensor, step: int) -> Tensor:
        """One of FreeLB's passes, which gives the change's gradient with the weights'."""
        change = change.detach().requires_grad_()
        loss = partial(self.loss, batch, change, 1 / self.attack_steps)
        batch.backward(loss, step == self.attack_steps - 1)
        assert change.grad is not None
        return change.grad

    def shrinkage(self, change: Tensor) -> Tensor | float:
        if self.epsilon is None:
            return 1.0
        return self.epsilon / norm(change, EXAMPLE).clamp(min=self.epsilon)

    def ascend(self, change: Tensor, gradient: Tensor) -> Tensor:
        moved = change.detach() + self.ascent_size * unit(gradient, EXAMPLE)
        return moved * self.shrinkage(moved)


@dataclass
class EmbeddingPGD(_Perturbing):
    """Climb to a harmful change, and learn from that one alone."""

    def train_on(self, batch: MicroBatch) -> None:
        change = self.start(batch)
        for _ in range(self.attack_steps):
            (gradient,) = torch.autograd.grad(self.loss(batch, change.requires_grad_()), change)
            change = self.ascend(change, gradient)
        batch.backward(partial(self.loss, batch, change), True)


@dataclass
class FreeLB(_Perturbing):
    """Learn from every change on the way up (Zhu et al. 2020)."""

    def train_on(self, batch: MicroBatch) -> None:
        change = self.start(batch)
        for step in range(self.attack_steps):
            change = self.ascend(change, self.backward_at(batch, change, step))


@dataclass
class TAVAT(_Perturbing):
    """FreeLB with a second change for each token, which a table remembers (Li and Qiu 2021)."""

    attack_steps: int = 2
    ascent_size: float = 0.05
    initial_size: float = 0.2
    epsilon: float | None = 0.5

    def attach(self, model: Any) -> None:
        super().attach(model)
        noise = 2 * torch.rand(self.words.shape) - 1
        self.table = (noise * self.initial_size / noise.shape[1] ** 0.5).to(self.words.device)
        self.learnt = torch.zeros_like(self.table)  # in this step, by this process

    def train_on(self, batch: MicroBatch) -> None:
        ids, change = batch.inputs["input_ids"], self.start(batch)
        # The whole batch has norm 1, in equal shares, so that it does not matter how it is split.
        tokens = unit(self.table[ids] * _real_tokens(batch), EXAMPLE) / batch.total_rows**0.5
        for step in range(self.attack_steps):
            gradient = self.backward_at(batch, change + tokens, step)
            if step < self.attack_steps - 1:
                change, tokens = self._ascend_both(change, tokens, gradient)
        if batch.counts:
            self.learnt.index_add_(0, ids.flatten(), tokens.flatten(0, 1))

    def _ascend_both(
        self, change: Tensor, tokens: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        change = change + self.ascent_size * unit(gradient, EXAMPLE)
        tokens = tokens + self.ascent_size * unit(gradient, TOKEN)
        sizes = norm(tokens, TOKEN)
        tokens = tokens * sizes / sizes.amax(1, keepdim=True).clamp(min=TINY)
        shrinkage = self.shrinkage(change + tokens)
        return change * shrinkage, tokens * shrinkage

    def end_step(self, total: Callable[[Tensor], Tensor]) -> None:
        self.table += total(self.learnt)
        self.learnt.zero_()

    def tensors(self) -> dict[str, Tensor]:
        return {"table": self.table}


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
