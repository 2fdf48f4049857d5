"""The paper's formulas as straightforward PyTorch: the cost to beat.

It is not the `reference` back end, whose float64 distances would make the comparison flatter us.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.call import coefficient_table
from .._ops.estimator import trust
from .._settings import Settings
from .._support import compat
from .comparison import capacity

_IMPLEMENTATION = "proattention_dense_baseline"
_MATRICES = 8  # of queries x keys, alive at once


def dense_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    settings: Settings,
    mask: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """`mask` is added to the scores."""
    group = query.shape[1] // key.shape[1]
    if group > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    if causal:
        mask = query.new_full((query.shape[2], key.shape[2]), -math.inf).triu(1)
    weights = query @ key.mT * (scale or query.shape[3] ** -0.5)
    return dense_mean((weights if mask is None else weights + mask).softmax(-1), value, settings)


def dense_mean(weights: Tensor, value: Tensor, settings: Settings) -> Tensor:
    table = coefficient_table(settings.coefficients, value).to(value.dtype)
    centre = weights @ value
    for _ in range(settings.steps):
        distance = torch.cdist(centre, value, compute_mode="use_mm_for_euclid_dist")
        centre = nn.functional.normalize(weights * trust(distance, table), p=1, dim=-1) @ value
    return centre


def dense_fits(scores: int, like: Tensor, steps_kept: int = 0) -> bool:
    """Whether there is room for this many scores. A backward pass keeps every step's matrices."""
    return _MATRICES * (1 + steps_kept) * scores * like.element_size() < capacity(like.device) / 2


def use_dense_attention(model: Any, settings: Settings) -> bool:
    """Switch a Hugging Face model to the dense form, if it is on the attention interface."""
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
    from transformers.masking_utils import eager_mask

    def attend(
        module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None,
        scaling: float | None = None, position_bias: Tensor | None = None, **_: Any,
    ) -> tuple[Tensor, None]:  # fmt: skip
        if position_bias is not None:
            attention_mask = position_bias + (0 if attention_mask is None else attention_mask)
        output = dense_attention(query, key, value, settings, attention_mask, scaling)
        return output.transpose(1, 2).contiguous(), None

    name = f"{_IMPLEMENTATION}_{settings.steps}"
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, eager_mask)
    # T5's encoder and decoder have copies of the config, which the whole model's switch misses.
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
    for part in parts:
        part.set_attn_implementation(name)
    return all(compat.attention_name(part.config) == name for part in parts)
