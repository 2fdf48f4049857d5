"""The cheap steps around the robust mean: damping and temperature before it, the gain after."""

import math

import torch
from torch import Tensor

from .._settings import Adjustment, Adjustments
from .call import Call, constants, working_dtype
from .damping import mean_query, mean_score
from .estimator import normalise

_LEAST_DIFFERENTIATED = 1e-30


def adjusted_call(call: Call, adjustments: Adjustments) -> Call:
    """The call with its queries damped, and divided by the temperature."""
    temperature, damping, query = adjustments.temperature, adjustments.damping, call.query
    if temperature is None and damping is None:
        return call
    if damping is not None:
        query = query - along_heads(damping, query) * mean_query(call)
    if isinstance(temperature, float):
        call = call._replace(scale=call.scale / temperature)
    elif temperature is not None:
        query = query / along_heads(temperature, query)
    return call if query is call.query else call._replace(query=query.to(call.query.dtype))


def adjusted_weights(weights: Tensor, adjustments: Adjustments, scores: Tensor | None) -> Tensor:
    """The same from the weights alone, in the working dtype. Row sums and zeros are kept.

    `scores` is what the softmax read, if known. Only it tells a mask from dropout or underflow.
    """
    temperature, damping = adjustments.temperature, adjustments.damping
    wide = weights.to(working_dtype(weights.dtype))
    if (temperature is None and damping is None) or weights.numel() == 0:
        return wide
    logs, absent = finite_logs(weights)
    if damping is not None:
        scores = logs.masked_fill(absent, -math.inf) if scores is None else scores.to(logs.dtype)
        logs = logs - along_heads(damping, logs) * mean_score(scores)
    if temperature is not None:
        logs = logs / along_heads(temperature, logs)
    logs = logs.masked_fill(absent, -math.inf)
    top = logs.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(logs.dtype).min)
    return normalise((logs - top).exp()) * wide.sum(-1, keepdim=True)


def with_gain(output: Tensor, adjustments: Adjustments, trailing: int = 2) -> Tensor:
    gain = adjustments.output_gain
    if gain is None:
        return output
    return (output * along_heads(gain, output, trailing)).to(output.dtype)


def finite_logs(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms in the working dtype, with 0 for a weight of 0; and where those are."""
    absent = weights <= 0
    if weights.requires_grad:  # the slope 1 / weight would overflow
        least = max(torch.finfo(weights.dtype).tiny, _LEAST_DIFFERENTIATED)
        weights = torch.where(weights < least, weights.detach(), weights)
    return weights.to(working_dtype(weights.dtype)).masked_fill(absent, 1).log(), absent


def along_heads(numbers: Adjustment, like: Tensor, trailing: int = 2) -> Tensor | float:
    """Ready to broadcast against a tensor with `trailing` dimensions after its heads."""
    if isinstance(numbers, tuple):
        numbers = constants(numbers, like)
    if not isinstance(numbers, Tensor):
        return numbers
    shape = (-1, *(1,) * trailing) if numbers.numel() > 1 else ()
    return numbers.to(like.device, working_dtype(like.dtype)).reshape(shape)
