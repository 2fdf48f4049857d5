"""The mean over an example's unpadded queries, which `damping` takes away from each of them."""

import torch
from torch import Tensor

from .._support import compat
from .._support.errors import InputError
from .call import Call, is_recorded, working_dtype
from .estimator import nonzero

# Older models pad with -10000 or -1e9. No weight survives a score as low as this.
_PADDING_LEVEL = -1000.0
_PATTERNED = (
    "some unpadded query misses an unpadded key, as under a causal, windowed or packed mask"
)
_NEEDS = "damping needs non-causal self-attention over tokens"
ON_EDGES = "it attends over the edges of a graph"


def refusal(reason: str, where: str = "this attention") -> InputError:
    return InputError(f"cannot damp {where}: {reason}; {_NEEDS}")


def mean_query(call: Call) -> Tensor:
    """As (batch, heads, 1, size), in the working dtype."""
    if call.first_diagonal is not None or call.last_diagonal is not None:
        raise refusal("it is causal or windowed")
    _check_square(call.query.shape[2], call.key.shape[2])
    visible = call.keep
    if call.bias is not None:
        unbiased = call.bias > _PADDING_LEVEL
        visible = unbiased if visible is None else visible & unbiased
    query = call.query.to(working_dtype(call.query.dtype))
    return query.mean(-2, keepdim=True) if visible is None else _unpadded_mean(query, visible)


def mean_score(scores: Tensor) -> Tensor:
    """Each key's mean score, as (..., 1, keys). It is 0 for padding."""
    _check_square(*scores.shape[-2:])
    visible = scores > _PADDING_LEVEL
    return _unpadded_mean(torch.where(visible, scores, 0), visible)


def _check_square(queries: int, keys: int) -> None:
    if queries != keys:
        raise refusal(f"it has {queries} queries and {keys} keys")


def _unpadded_mean(rows: Tensor, visible: Tensor) -> Tensor:
    """A token is padding if no query sees it."""
    seen = visible.any(-2, keepdim=True)
    unpadded = seen.mT.expand(*seen.shape[:-2], rows.shape[-2], 1)
    if visible.shape[-2] > 1:
        _require(~(unpadded & (visible != seen)).any())
    total = torch.where(unpadded, rows, 0).sum(-2, keepdim=True)
    return total / nonzero(unpadded.sum(-2, keepdim=True))


def _require(holds: Tensor) -> None:
    if is_recorded(holds):  # a graph cannot branch on a tensor, but it can hold an assertion
        compat.assert_in_graph(holds, f"{_PATTERNED}; {_NEEDS}")
    elif not holds.is_meta and not holds:
        raise refusal(_PATTERNED)
