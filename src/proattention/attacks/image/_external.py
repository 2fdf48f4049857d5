"""Attacks that other people wrote. They run to their own end, and only their result is scored."""

import logging
from types import ModuleType

import torch

from ..._support.devices import seeded
from ..._support.errors import InputError, import_extra
from ._protocol import ImageAttack, ImageVictim, Rngs
from ._spaces import L2, Ball

TARGET_CLASSES = 9
LEAST_CLASSES_FOR_TARGETS = 4  # the targeted loss reads the four largest logits


def import_autoattack() -> ModuleType:
    return import_extra("pyautoattack", "autoattack", "The attack 'autoattack'")


def autoattack(
    victim: ImageVictim, ball: Ball, rngs: Rngs, *, steps: int, queries: int, classes: int
) -> None:
    """The standard suite: APGD, targeted APGD, targeted FAB and Square (Croce and Hein 2020)."""
    with seeded(seed := int(rngs[0].integers(2**31)), victim.images.device):
        suite = import_autoattack().AutoAttack(
            victim.logits,
            norm="L2" if ball.norm == L2 else "Linf",
            eps=ball.radius,
            seed=seed,
            device=victim.images.device,
        )
        # Its own checks would repeat for every batch; the harness has checks for the whole run.
        suite.logger = suite.apgd.logger = suite.apgd_targeted.logger = _silent_logger()
        if classes < LEAST_CLASSES_FOR_TARGETS:
            suite.attacks_to_run.remove("apgd-t")
        for part in (suite.apgd_targeted, suite.fab):
            part.n_target_classes = min(TARGET_CLASSES, classes - 1)
        for part in (suite.apgd, suite.apgd_targeted):
            shares = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
            part.n_iter, (part.n_iter_2, part.n_iter_min, part.size_decr) = steps, shares
        suite.fab.n_iter, suite.square.n_queries = steps, queries
        found, _ = suite.run_standard_evaluation(victim.images.clone(), victim.labels.clone())
    victim.loss(found)


def own_attack(victim: ImageVictim, ball: Ball, rngs: Rngs, *, attack: ImageAttack) -> None:
    images, labels = victim.images.clone(), victim.labels.clone()
    with seeded(int(rngs[0].integers(2**31)), images.device), torch.enable_grad():
        found = attack.perturb(victim.logits, images, labels, ball.radius)
    if not torch.is_tensor(found) or found.shape != images.shape:
        got = tuple(found.shape) if torch.is_tensor(found) else type(found).__name__
        raise InputError(
            f"{attack.name} must return a tensor of shape {tuple(images.shape)}; got {got}"
        )
    victim.loss(found.detach().to(victim.images))


def _silent_logger() -> logging.Logger:
    return logging.Logger("autoattack", logging.CRITICAL)
