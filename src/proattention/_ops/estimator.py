"""The robust mean on dense attention weights: the specification that every kernel must meet."""

import torch
from torch import Tensor

from .._penalties import EPS, WeightFunction

# Distances below this share of |z| are rounding noise, and are held there. That also keeps the
# gradient finite where a query attends to a single key and the distance is 0.
_RELATIVE_FLOOR = 1e-7
_ABSOLUTE_FLOOR = 1e-12


def reweight(
    weights: Tensor,
    values: Tensor,
    table: Tensor,
    steps: int,
    detach: bool,
    function: WeightFunction | None = None,
) -> Tensor:
    """The weights whose product with `values` is the robust estimate. Row sums are kept."""
    current, lifted = normalise(weights), lift(values)
    for _ in range(steps):
        current = step(
            weights, current, distances(current @ values, lifted), table, detach, function
        )
    return current * weights.sum(-1, keepdim=True)


def step(
    weights: Tensor,
    current: Tensor,
    distance: Tensor,
    table: Tensor,
    detach: bool,
    function: WeightFunction | None = None,
) -> Tensor:
    """The next normalised weights, from the values' distances to the estimate of `current`."""
    step_size, trusted = table[-1], trust(distance, table, function)
    target = normalise(weights * (trusted.detach() if detach else trusted))
    return (1 - step_size) * current + step_size * target


def trust(distance: Tensor, table: Tensor, function: WeightFunction | None = None) -> Tensor:
    """The penalty's weight w for a value at this distance from the estimate."""
    gain, shift, low, high, _ = table
    r = distance + EPS
    return (gain / r - shift if function is None else function(r).to(r.dtype)).clamp(low, high)


def estimate(
    weights: Tensor,
    values: Tensor,
    table: Tensor,
    steps: int,
    gradient: str,
    function: WeightFunction | None = None,
) -> tuple[Tensor, Tensor]:
    """The robust output and its weights, differentiable in the given mode."""
    if steps == 0:
        return weights @ values, weights
    if gradient != "plain":
        robust = reweight(weights, values, table, steps, gradient == "detached", function)
        return robust @ values, robust
    robust = reweight(weights.detach(), values.detach(), table, steps, True, function)
    plain = weights @ values
    return robust @ values.detach() + (plain - plain.detach()), robust


def normalise(weights: Tensor) -> Tensor:
    """Rows that sum to 1, or stay 0."""
    return weights / nonzero(weights.sum(-1, keepdim=True))


def nonzero(total: Tensor) -> Tensor:
    """A divisor that leaves an empty row at 0."""
    return total.masked_fill(total == 0, 1)


def distance_floor(centres: Tensor) -> Tensor:
    """For each centre, the least distance that can be told from 0."""
    norm = torch.linalg.vector_norm(_widened(centres.detach()), dim=-1, keepdim=True)
    return (norm * _RELATIVE_FLOOR + _ABSOLUTE_FLOOR).to(centres.dtype)


def _widened(x: Tensor) -> Tensor:
    """In float64 where the device has it, since squares overflow float32 from 1e19 on."""
    return x if x.device.type == "mps" else x.double()


def lift(values: Tensor) -> Tensor:
    """Values as (v, |v|^2, 1), so that one product with (-2z, 1, |z|^2) gives |v - z|^2.

    That sum cancels just where 1/r is steepest, so it is taken in float64.
    """
    if values.device.type == "mps":  # no float64 there: `distances` subtracts before squaring
        return values
    v = values.double()
    norm = (v * v).sum(-1, keepdim=True)
    return torch.cat((v, norm, torch.ones_like(norm)), -1)


def distances(centres: Tensor, lifted: Tensor) -> Tensor:
    """|v - z| for every pair, as (..., centres, values)."""
    floor = distance_floor(centres)
    if lifted.device.type == "mps":
        return _subtracted_squares(centres, lifted).clamp_min(floor * floor).sqrt()
    z = centres.double()
    norm = (z * z).sum(-1, keepdim=True)
    squared = torch.cat((-2 * z, torch.ones_like(norm), norm), -1) @ lifted.mT
    return squared.clamp_min(floor.double().square()).sqrt().to(centres.dtype)


def _subtracted_squares(z: Tensor, v: Tensor) -> Tensor:
    """|v - z|^2. The derivatives are the expanded square's, since MPS may have none for cdist."""
    squares = torch.cdist(z.detach(), v.detach(), compute_mode="donot_use_mm_for_euclid_dist") ** 2
    expanded = (z * z).sum(-1, keepdim=True) + (v * v).sum(-1).unsqueeze(-2) - 2 * z @ v.mT
    return squares + (expanded - expanded.detach()).nan_to_num(0, 0, 0)
