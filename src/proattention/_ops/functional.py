"""The public operators: `attention` and `aggregate`."""

import math
from typing import Any

import torch
from torch import Tensor

from .._penalties import PerHead
from .._settings import DEFAULT_PENALTY, Backend, Gradient, PenaltyLike, settings_for
from .._support import compat
from .._support.errors import InputError
from .adjust import adjusted_weights, with_gain
from .call import FLOAT_TYPES, autocast, check_broadcast, make_call, table_of, working_dtype
from .dispatch import Choice
from .estimator import estimate
from .learnable import AnySettings
from .observer import Observer
from .reference import no_autocast
from .serve import serve


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    penalty: PenaltyLike = DEFAULT_PENALTY,
    steps: int = 3,
    step_size: PerHead = 1.0,
    temperature: PerHead = 1.0,
    output_gain: PerHead = 1.0,
    damping: PerHead = 0.0,
    gradient: Gradient = "exact",
    backend: Backend = "auto",
) -> Tensor:
    """`scaled_dot_product_attention` with a robust mean of the values.

    From the plain output `z`, each step weighs value `j` by `a_j * w(|v_j - z| + 0.01)`, and moves
    `z` towards that weighted mean. The first eight arguments are SDPA's, with its layout and mask
    rules. A query that sees no key gives zeros.

    Args:
        penalty: The weight function `w`: a penalty, its name, a list with one per head, or your
            own function from a tensor of distances to their weights.
        steps: How often to reweight. 0 keeps the weighted mean.
        step_size: How far each step moves, up to 1. This and the next three may be lists with one
            number per head.
        temperature: Divides the query, so above 1 it evens attention out.
        output_gain: Multiplies the output.
        damping: This share of the mean unpadded query is taken from every query first, which damps
            keys that draw attention from all of them. For non-causal self-attention only.
        gradient: "exact", "detached" (`w` held constant) or "plain" (that of plain attention).
        backend: "auto", or one that must serve: "reference", "tiled", "native" or "triton".

    Raises:
        ValueError: For bad settings or shapes, or a named back end that cannot serve the call.
    """
    settings = settings_for(
        penalty, steps, step_size, gradient, backend, temperature, output_gain, damping
    )
    return attention_with(
        settings, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )[0]


def attention_with(
    settings: AnySettings,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    observe: Observer | None = None,
) -> tuple[Tensor, Choice]:
    """`attention` with settings already checked; also returns what served it."""
    _check_matrices(query=query, key=key, value=value)
    if attn_mask is not None and not isinstance(attn_mask, Tensor):
        raise InputError(f"attn_mask must be a tensor or None; got {type(attn_mask).__name__}")
    last_diagonal = 0 if is_causal else None
    # Importing this class would load the compiler. Its elements are uninitialised memory.
    if attn_mask is not None and type(attn_mask).__name__ == "CausalBias":
        attn_mask, last_diagonal = None, _causal_diagonal(attn_mask, is_causal)
    leading = None
    if not _is_canonical(query.shape, key.shape, value.shape, enable_gqa):
        leading = _leading_shape(query, key, value, enable_gqa)
        query, key, value, attn_mask = _to_four_dimensions(leading, query, key, value, attn_mask)
    additive = attn_mask is not None and attn_mask.is_floating_point()
    call = make_call(
        query, key, value, settings,
        keep=None if additive else attn_mask,
        bias=attn_mask if additive else None,
        last_diagonal=last_diagonal,
        scale=scale,
        dropout_p=dropout_p,
    )  # fmt: skip
    output, choice, _ = serve(call, settings, observe)
    return output if leading is None else output.reshape(*leading, *output.shape[2:]), choice


def aggregate(
    weights: Tensor,
    values: Tensor,
    penalty: PenaltyLike = DEFAULT_PENALTY,
    steps: int = 3,
    *,
    step_size: PerHead = 1.0,
    temperature: PerHead = 1.0,
    output_gain: PerHead = 1.0,
    damping: PerHead = 0.0,
    gradient: Gradient = "exact",
) -> Tensor:
    """A robust `weights @ values`, for code that already holds its attention weights.

    `weights` is (..., heads, queries, keys), none negative, and `values` is (..., heads, keys,
    size). A row that sums to `s` is estimated as if it summed to 1, then multiplied by `s`.
    The other arguments are those of `attention`; `temperature` and `damping` act on the
    logarithms of the weights, and keep row sums and zeros.
    """
    settings = settings_for(
        penalty, steps, step_size, gradient, "auto", temperature, output_gain, damping
    )
    _check_matrices(weights=weights, values=values)
    if weights.is_cpu and not torch.compiler.is_compiling() and _has_negative(weights):
        raise InputError("weights must not be negative; pass attention weights, not logits")
    return aggregate_with(settings, weights, values)[0]


def aggregate_with(
    settings: AnySettings,
    weights: Tensor,
    values: Tensor,
    observe: Observer | None = None,
    scores: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`aggregate` with settings already checked; also returns the reweighted attention.

    `scores` is what the softmax made the weights from, if that is known.
    """
    weights, values = autocast(weights), autocast(values)
    if weights.dtype != values.dtype or values.dtype not in FLOAT_TYPES:
        raise InputError(
            f"weights and values must share one float dtype; got {weights.dtype} and {values.dtype}"
        )
    if weights.device != values.device:
        raise InputError(f"weights are on {weights.device}, but values are on {values.device}")
    if weights.shape[-1] != values.shape[-2]:
        raise InputError(
            "weights (..., queries, keys) and values (..., keys, size) disagree on the number of "
            f"keys; got {tuple(weights.shape)} and {tuple(values.shape)}"
        )
    leading = _broadcast("weights and values", weights.shape[:-2], values.shape[:-2])
    settings.check_heads(leading[-1] if leading else 1)
    with no_autocast(values):
        adjusted = adjusted_weights(weights, settings.adjustments, scores)
    if observe is not None:
        observe(weights.to(adjusted.dtype), adjusted, values.to(adjusted.dtype), None)
    return robust_product(settings, adjusted, values)


def robust_product(settings: AnySettings, weights: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The steps and the gain, on weights that are damped and tempered already."""
    given, dtype = values.dtype, working_dtype(values.dtype)
    with no_autocast(values):
        weights, values = weights.to(dtype), values.to(dtype)
        table = table_of(settings, values)
        table = table if max(weights.dim(), values.dim()) > 2 else table[:, 0]
        output, weights = estimate(
            weights, values, table, settings.steps, settings.gradient, settings.function
        )
    return with_gain(output, settings.adjustments).to(given), weights.to(given)


def _causal_diagonal(bias: Any, is_causal: bool) -> int:
    """The last diagonal of `causal_upper_left` or `causal_lower_right` from torch.nn.attention."""
    if is_causal:
        raise InputError("give is_causal=True or a CausalBias, not both")
    return bias.seq_len_kv - bias.seq_len_q if bias.variant.name == "LOWER_RIGHT" else 0


def _has_negative(weights: Tensor) -> bool:
    return not compat.in_functorch() and bool((weights < 0).any())


def _check_matrices(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        if not isinstance(x, Tensor):
            raise InputError(f"{name} must be a tensor; got {type(x).__name__}")
        if x.is_nested or x.layout != torch.strided:
            raise InputError(f"{name} must be a dense tensor; pad it and pass a mask")
        if x.dim() < 2:
            raise InputError(f"{name} needs at least 2 dimensions; got shape {tuple(x.shape)}")


def _is_canonical(q: torch.Size, k: torch.Size, v: torch.Size, grouped: bool) -> bool:
    return (
        len(q) == len(k) == len(v) == 4
        and q[0] == k[0] == v[0]
        and k[1] == v[1]
        and (grouped or q[1] == k[1])
    )


def _broadcast(what: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return tuple(torch.broadcast_shapes(*shapes))
    except RuntimeError:
        listed = ", ".join(str(tuple(shape)) for shape in shapes)
        raise InputError(f"the leading dimensions of {what} do not broadcast: {listed}") from None


def _leading_shape(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> tuple[int, ...]:
    """The output's shape without its last two dimensions. Its last entry is the heads."""
    shapes = [tuple(x.shape[:-2]) for x in (query, key, value)]
    if all(shapes):
        heads = shapes[0][-1]
        for index in (1, 2):
            shared = shapes[index][-1]
            if shared in (0, 1, heads) or heads % shared:
                continue
            if not grouped:
                raise InputError(
                    f"query has {heads} heads, but key or value has {shared}; "
                    "pass enable_gqa=True for grouped heads"
                )
            shapes[index] = (*shapes[index][:-1], heads)
    return _broadcast("query, key and value", *shapes)


def _to_four_dimensions(
    leading: tuple[int, ...], query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Broadcast, and merge all dimensions before the heads into one."""
    *batch, heads = leading or (1,)

    def merged(x: Tensor) -> Tensor:
        x = x[(None,) * (len(batch) + 3 - x.dim())]
        return x.expand(*batch, -1, -1, -1).reshape(math.prod(batch), *x.shape[-3:])

    query, key, value = merged(query).expand(-1, heads, -1, -1), merged(key), merged(value)
    if key.shape[1] != value.shape[1]:
        key, value = (x.repeat_interleave(heads // x.shape[1], 1) for x in (key, value))
    if mask is not None:
        check_broadcast(mask, (*leading, query.shape[2], key.shape[2]))
        mask = merged(mask)
    return query, key, value, mask
