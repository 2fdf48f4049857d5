"""What is fitted, by what loss and how fast. These are the choices that experiments decide."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .._config import Config
from .._penalties import MCP


class Parameter(NamedTuple):
    """A setting for each head, fitted as a number that starts at 0: the plain model."""

    setting: Callable[[Tensor], Tensor]
    low: float
    high: float
    rate: float  # Adam's


PARAMETERS = {
    "temperature": Parameter(torch.exp, -2.0, 3.0, 0.05),
    "damping": Parameter(lambda x: x, -1.0, 2.0, 0.05),
    "output_gain": Parameter(lambda x: 1 + x, -1.0, 2.0, 0.05),
    "delta": Parameter(torch.exp, -3.0, 2.0, 0.05),  # Huber's, in the head's residual scales
    "step_size": Parameter(lambda x: x, 0.0, 1.0, 0.05),  # without this one, nothing is reweighted
}
# On text, fitted reweighting doubles the cost of a step and adds nothing to the worst case.
LEVERAGE = ("temperature", "damping", "output_gain")
USUAL_PARAMETERS = {"text": LEVERAGE, "images": tuple(PARAMETERS), "graphs": tuple(PARAMETERS)}
STEPS = 3  # of reweighting, while fitting

# The fitting
BETAS, LONGEST_GRADIENT = (0.9, 0.99), 1.0
CLEAN_WEIGHT = 0.5
FIRST_MARGIN, SCALE_RATE = 3.0, 0.05  # the usual margin as the loss first sees it; Adam's
GROWING_SHARE = 0.6  # of the fitting, in which each step takes new rows
SNAPSHOTS = 4

# The pool of texts
BATCH, CLEAN_SHARE = 16, 0.5  # attacked rows in a step; the share that also come clean
FIRST_EDITS = 30  # tried alone in a row's first search
MUTATIONS, USUAL_RANK, BLIND_SHARE = 3, 8, 0.2  # at a visit; of the edit drawn; drawn evenly

# Images
IMAGE_BATCH = 8
PGD_STEPS, PGD_STRIDE = 2, 0.75  # at a visit; in radii

# Graphs
STEPS_BETWEEN_GRAPHS, GRAPHS_KEPT = 5, 6
EDGE_STEPS = 15  # the most in an attack during the fitting

# The choice
CHOOSING_SHARE = 0.3  # of the minutes
TRIALS, FINALISTS = 20, 2  # beyond the likely choices, and beyond the first of those
# Finalists that are not fitted. On graphs the paper's setting survives the worst case as it is.
FIXED = {"graphs": (Config(MCP(gamma=4), steps=3),)}
# Rows ahead of the plain model. A test of significance on so few would throw real gains away, and
# the held-out rows judge the winner in any case.
LEAST_LEAD = 2


def loss(attacked: Tensor, clean: Tensor, log_scale: Tensor) -> Tensor:
    """Cross-entropy on margins. Their scale is fitted too, so that shrinking logits gains nothing.

    A smooth count of errors does far worse: a confident model leaves few rows near its boundary.
    """
    scale = log_scale.exp()
    return softplus(-attacked * scale).mean() + CLEAN_WEIGHT * softplus(-clean * scale).mean()


def first_log_scale(attacked: Tensor, clean: Tensor) -> Tensor:
    usual = torch.cat((attacked, clean)).detach().nan_to_num(0.0, 0.0, 0.0).abs().mean()
    return (FIRST_MARGIN / usual.clamp(min=1e-6)).log()


def pace(done: float) -> float:
    """The share of each rate to use, when this share of the fitting is done."""
    return min(1.0, 2 * (1 - done))
