"""The quantity that each reweighting step lowers."""

import numpy as np
import torch
from torch import Tensor

from .._ops.estimator import distances, lift, step
from .._penalties import EPS, WeightFunction


def reweight(
    weights: Tensor,
    values: Tensor,
    table: Tensor,
    steps: int,
    function: WeightFunction | None = None,
) -> tuple[Tensor, list[float]]:
    """Reweight normalised weights, and note the rows' mean objective before and after each step."""
    current, lifted, objective = weights, lift(values), []
    for done in range(steps + 1):
        distance = distances(current @ values, lifted)
        r = distance.cpu()
        losses = rho(r, table.cpu()) if function is None else _integral(r, function)
        objective.append(float((weights.cpu() * losses).sum(-1).mean()))
        if done < steps:
            current = step(weights, current, distance, table, True, function)
    return current, objective


def rho(distance: Tensor, table: Tensor) -> Tensor:
    """The penalty itself: the integral of r w(r) from 0, for the weight w that `trust` gives.

    w is `high` up to `near`, falls until `far`, and is `low` from there. Because it never rises,
    each step minimises a quadratic that lies above this, and so cannot raise the objective.
    """
    r = distance.double()
    gain, shift, low, high = table[:4].double()
    near = (gain / (high + shift) - EPS).clamp(min=0)
    far = torch.maximum(gain / (low + shift) - EPS, near)  # infinite where w has no floor
    inner, middle = torch.minimum(r, near), torch.minimum(torch.maximum(r, near), far)
    span = middle - near
    falling = gain * (span - EPS * torch.log1p(span / (near + EPS)))
    falling -= shift * span * (middle + near) / 2
    outer = torch.maximum(r, middle)
    return high * inner**2 / 2 + falling + low * (outer**2 - middle**2) / 2


def _integral(distance: Tensor, function: WeightFunction) -> Tensor:
    """`rho` for a user's function, by the trapezoid rule on a grid that is finest near 0."""
    grid = torch.linspace(0, 1, 4097, dtype=torch.float64) ** 3 * distance.max().double()
    areas = torch.cumulative_trapezoid(grid * function(grid + EPS).detach(), grid)
    return torch.from_numpy(np.interp(distance.detach(), grid, [0, *areas.tolist()]))
