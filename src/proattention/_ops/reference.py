"""The dense back end: N x N memory, ordinary PyTorch operations, differentiable to any order."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from .._penalties import WeightFunction
from .call import Call, coefficient_table, working_dtype
from .estimator import estimate
from .scores import capped_scores, softmax_weights


def refusal(call: Call) -> str | None:
    return None


def attend(call: Call) -> Tensor:
    return attend_with_weights(call, coefficient_table(call.coefficients, call.value))[0]


def attend_with_weights(
    call: Call, table: Tensor, function: WeightFunction | None = None
) -> tuple[Tensor, Tensor]:
    """The output, and the reweighted attention that gives it."""
    weights, value = weights_and_values(call)
    with no_autocast(value):
        weights = torch.nn.functional.dropout(weights, call.dropout_p)
        output, weights = estimate(weights, value, table, call.steps, call.gradient, function)
    return output.to(call.query.dtype), weights.to(call.query.dtype)


def weights_and_values(call: Call) -> tuple[Tensor, Tensor]:
    """The weights before dropout, and values for every query head, in the working dtype."""
    dtype = working_dtype(call.query.dtype)
    group = call.query.shape[1] // call.key.shape[1]
    key, value = (x.to(dtype).repeat_interleave(group, 1) for x in (call.key, call.value))
    with no_autocast(value):
        scores = capped_scores(call._replace(query=call.query.to(dtype), key=key))
        return softmax_weights(scores, call), value


def no_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Keep autocast from narrowing the arithmetic again."""
    device = like.device.type
    active = device != "meta" and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if active else nullcontext()
