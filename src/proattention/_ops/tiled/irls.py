"""The reweighting steps on one tile, in place where possible, and their derivative by hand.

With u = a w, m = u.v / sum(u) and g the gradient of m, let e_j = g.(v_j - m) / sum(u). Then

    da_j += w_j e_j        dv_j += u_j g / sum(u) + h_j (v_j - z)        dz += sum_j h_j (z - v_j)

where h_j = a_j e_j w'(r_j) / |v_j - z|, which is 0 in the "detached" mode. The starting mean is
the case w = 1. Autograd cannot do this for us: it is off inside a custom op.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._penalties import EPS, WeightFunction
from ..estimator import distance_floor, distances, nonzero


class _Step(NamedTuple):
    centre: Tensor  # z, from which the distances were taken
    distance: Tensor
    trust: Tensor  # w
    total: Tensor  # sum(u)
    mean: Tensor  # m


class Iteration:
    def __init__(
        self,
        weights: Tensor,
        values: Tensor,
        lifted: Tensor,
        table: Tensor,
        function: WeightFunction | None,
    ) -> None:
        self.weights, self.values, self.lifted, self.function = weights, values, lifted, function
        self.gain, self.shift, self.low, self.high, self.step_size = table
        self.mass = weights.sum(-1, keepdim=True)
        self.start = (weights @ values).div_(nonzero(self.mass))

    def forward(self, steps: int) -> Tensor:
        centre = self.start
        for _ in range(steps):
            centre = torch.lerp(centre, self._step(centre).mean, self.step_size)
        return centre * self.mass

    def _step(self, centre: Tensor) -> _Step:
        distance = distances(centre, self.lifted)
        if self.function is None:
            trust = (distance + EPS).reciprocal_().mul_(self.gain).sub_(self.shift)
            trust = trust.clamp_min_(self.low).clamp_max_(self.high)
        else:
            trust = self.function(distance + EPS).to(distance.dtype).clamp(self.low, self.high)
        weighted = self.weights * trust
        total = nonzero(weighted.sum(-1, keepdim=True))
        return _Step(centre, distance, trust, total, (weighted @ self.values).div_(total))

    def backward(self, grad: Tensor, steps: int, gradient: str) -> tuple[Tensor, Tensor]:
        """The gradients of the weights and of the values."""
        if steps == 0 or gradient == "plain":
            return grad @ self.values.mT, self.weights.mT @ grad
        centre, history = self.start, []
        for _ in range(steps):
            history.append(self._step(centre))
            centre = torch.lerp(centre, history[-1].mean, self.step_size)
        grad_weights = (grad * centre).sum(-1, keepdim=True).expand_as(self.weights).contiguous()
        grad_values = torch.zeros_like(self.values)
        grad = grad * self.mass
        while history:
            step = history.pop()
            share = grad * (self.step_size / step.total)
            excess = self._excess(share, step.mean)
            grad_weights.addcmul_(step.trust, excess)
            grad_values += (self.weights * step.trust).mT @ share
            grad = grad * (1 - self.step_size)
            if gradient == "exact":
                pull = self._pull(step, excess)
                grad_values += pull.sum(-2).unsqueeze(-1) * self.values - pull.mT @ step.centre
                grad += pull.sum(-1, keepdim=True) * step.centre - pull @ self.values
        share = grad / nonzero(self.mass)
        grad_weights += self._excess(share, self.start)
        return grad_weights, grad_values.add_(self.weights.mT @ share)

    def _excess(self, share: Tensor, mean: Tensor) -> Tensor:
        """e in the formulas above."""
        return (share @ self.values.mT).sub_((share * mean).sum(-1, keepdim=True))

    def _pull(self, step: _Step, excess: Tensor) -> Tensor:
        """h in the formulas above. It uses up `excess`."""
        flat = (step.trust <= self.low) | (step.trust >= self.high)
        flat |= step.distance <= 1.01 * distance_floor(step.centre)
        r = step.distance + EPS
        slope = -self.gain / r.square_() if self.function is None else _slope(self.function, r)
        return excess.mul_(self.weights).mul_(slope).div_(step.distance).masked_fill_(flat, 0)


def _slope(function: WeightFunction, r: Tensor) -> Tensor:
    """w'(r). A step function has none, and gets 0."""
    with torch.enable_grad():
        w = function(r.requires_grad_().clone())
        if not w.requires_grad:
            return torch.zeros_like(r)
        return torch.autograd.grad(w.sum(), r, materialize_grads=True)[0]
