"""One checked attention call, in the single form that every back end reads."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .._settings import COEFFICIENTS_PER_HEAD
from .._support import compat
from .._support.devices import in_isolation
from .._support.errors import InputError
from .learnable import AnySettings, Learnable

FLOAT_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Call(NamedTuple):
    """The fields are flat so that a call can be spread into a custom op's arguments."""

    query: Tensor  # (batch, heads, queries, key size)
    key: Tensor  # (batch, key heads, keys, key size); key heads divide heads
    value: Tensor  # (batch, key heads, keys, value size)
    keep: Tensor | None  # bool, 4-D, broadcasts to the scores; False hides a key
    bias: Tensor | None  # float, 4-D, broadcasts to the scores; see `hiding_level`
    sinks: Tensor | None  # (heads,): one more logit in each row, with no value
    # Query i sees keys i + first_diagonal to i + last_diagonal. This band stands for causal masks
    # in either alignment and for sliding windows, without an N x N tensor. None is unbounded.
    first_diagonal: int | None
    last_diagonal: int | None
    scale: float
    softcap: float | None  # scores become softcap * tanh(scores / softcap), before the bias
    dropout_p: float
    coefficients: tuple[float, ...]  # as in `Settings`
    steps: int
    gradient: str

    @property
    def needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and (
            self.query.requires_grad
            or self.key.requires_grad
            or self.value.requires_grad
            or (self.bias is not None and self.bias.requires_grad)
            or (self.sinks is not None and self.sinks.requires_grad)
        )


def hiding_level(dtype: torch.dtype) -> float:
    """A bias at or below this hides its key, like -inf.

    Models write `finfo.min` for that, and may then add a position bias to it.
    """
    return torch.finfo(dtype).min / 2


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half precision is too coarse for distances, so it is widened for the arithmetic."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def is_recorded(x: Tensor) -> bool:
    """Whether work on this tensor is going into a compiled graph or a CUDA graph."""
    return torch.compiler.is_compiling() or (x.is_cuda and torch.cuda.is_current_stream_capturing())


def constants(numbers: tuple[float, ...], like: Tensor) -> Tensor:
    """The numbers on `like`'s device and in its working dtype. Never write to the result."""
    dtype, recorded = working_dtype(like.dtype), is_recorded(like)
    if recorded and like.is_cuda:  # a graph can hold fills, but no copy from the host
        return torch.stack([like.new_full((), x, dtype=dtype) for x in numbers])
    if recorded or type(like) is not Tensor or is_traced():
        return torch.tensor(numbers, dtype=dtype, device=like.device)
    return _kept_constants(tuple(numbers), dtype, like.device)


def is_traced() -> bool:
    """Whether a tensor made now may be a tracer's stand-in, which must not outlive the call."""
    return compat.dispatch_modes() > 0 or compat.may_be_in_functorch() or compat.is_tracing()


@lru_cache(maxsize=1024)
def _kept_constants(numbers: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type == "cuda":  # `torch.compile` lets nothing stay in its CUDA graphs' memory pool
        return in_isolation(lambda: torch.tensor(numbers, dtype=dtype, device=device))
    with torch.inference_mode(False):  # a later call may have to save it for a backward pass
        return torch.tensor(numbers, dtype=dtype, device=device)


def coefficient_table(coefficients: tuple[float, ...], like: Tensor) -> Tensor:
    """The coefficients as (5, heads or 1, 1, 1), to unpack and broadcast against the scores."""
    return constants(coefficients, like).view(-1, COEFFICIENTS_PER_HEAD).T[..., None, None]


def table_of(settings: AnySettings, like: Tensor) -> Tensor:
    """`coefficient_table`, differentiable where the settings are."""
    if isinstance(settings, Learnable):
        return settings.table().to(like.device, working_dtype(like.dtype))[..., None, None]
    return coefficient_table(settings.coefficients, like)


def autocast(x: Tensor) -> Tensor:
    """The tensor as autocast would hand it to a matrix product."""
    device = x.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return x
    eligible = x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(device)) if eligible else x


def make_call(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    settings: AnySettings,
    *,
    keep: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    first_diagonal: int | None = None,
    last_diagonal: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    dropout_p: float = 0.0,
) -> Call:
    """Check 4-D inputs. The kernels trust the result, and read memory by it."""
    if compat.may_autocast():
        query, key, value = autocast(query), autocast(key), autocast(value)
    _check_inputs(query, key, value)
    batch, heads, queries, size = query.shape
    settings.check_heads(heads)
    if not 0 <= dropout_p <= 1:
        raise InputError(f"dropout_p must be from 0 to 1; got {dropout_p!r}")
    if softcap is not None and not softcap > 0:
        raise InputError(f"softcap must be above 0; got {softcap!r}")
    _check_sinks(sinks, query)
    scores = (batch, heads, queries, key.shape[2])
    if keep is not None:
        keep = _checked_mask(keep, (torch.bool,), scores, query.device)
    if bias is not None:
        bias = _checked_mask(bias, FLOAT_TYPES, scores, query.device)
    if scale is None:
        scale = max(size, 1) ** -0.5
    return Call(
        query, key, value, keep, bias, sinks, first_diagonal, last_diagonal, float(scale), softcap,
        float(dropout_p), settings.coefficients, settings.steps, settings.gradient,
    )  # fmt: skip


def recheck(call: Call) -> Call:
    """For a custom op, which a captured graph may replay on tensors of other shapes."""
    _check_inputs(call.query, call.key, call.value)
    _check_sinks(call.sinks, call.query)
    scores = (*call.query.shape[:3], call.key.shape[2])
    for mask, dtypes in ((call.keep, (torch.bool,)), (call.bias, FLOAT_TYPES)):
        if mask is not None and _checked_mask(mask, dtypes, scores, call.query.device) is not mask:
            raise InputError(f"the mask must have 4 dimensions; got shape {tuple(mask.shape)}")
    if len(call.coefficients) not in (COEFFICIENTS_PER_HEAD, COEFFICIENTS_PER_HEAD * scores[1]):
        raise InputError(f"the settings do not fit an attention with {scores[1]} heads")
    return call


def _check_sinks(sinks: Tensor | None, query: Tensor) -> None:
    heads = query.shape[1]
    if sinks is not None and (sinks.shape != (heads,) or sinks.device != query.device):
        raise InputError(f"sinks must be one logit for each of {heads} heads, on {query.device}")


def _check_inputs(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not (query.dtype == key.dtype == value.dtype and query.dtype in FLOAT_TYPES):
        raise InputError(
            "query, key and value must share one dtype of float32, float64, bfloat16 or float16; "
            f"got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if not query.device == key.device == value.device:
        raise InputError(
            "query, key and value must be on one device; "
            f"got {query.device}, {key.device} and {value.device}"
        )
    q, k, v = query.shape, key.shape, value.shape
    if not len(q) == len(k) == len(v) == 4:
        fault = "must be (batch, heads, tokens, size)"
    elif q[3] != k[3]:
        fault = "disagree on the head size of query and key"
    elif k[2] != v[2]:
        fault = "disagree on the length of key and value"
    elif not q[0] == k[0] == v[0]:
        fault = "disagree on the batch size"
    elif k[1] != v[1] or k[1] == 0 or q[1] % k[1]:
        fault = "need a number of key and value heads that divides the number of query heads"
    else:
        return
    raise InputError(f"query, key and value {fault}; got {tuple(q)}, {tuple(k)} and {tuple(v)}")


def _checked_mask(
    mask: Tensor, dtypes: tuple[torch.dtype, ...], scores: tuple[int, ...], device: torch.device
) -> Tensor:
    if mask.dtype not in dtypes:
        raise InputError(
            f"the mask must be bool (True attends) or float (added to the scores); got {mask.dtype}"
        )
    if mask.device != device:
        raise InputError(f"the mask is on {mask.device}, but the query is on {device}")
    check_broadcast(mask, scores)
    return mask if mask.dim() == 4 else mask[(None,) * (4 - mask.dim())]


def check_broadcast(mask: Tensor, scores: tuple[int, ...]) -> None:
    """Raise unless the mask broadcasts to scores of this shape."""
    fits = mask.dim() <= len(scores)
    for have, want in zip(mask.shape[::-1], scores[::-1], strict=False):
        fits = fits and (have == want or have == 1)
    if not fits:
        raise InputError(
            f"a mask of shape {tuple(mask.shape)} does not broadcast to the scores, "
            f"(..., heads, queries, keys) = {tuple(scores)}"
        )
