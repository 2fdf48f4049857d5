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

_IMPLEMENTATION = "proattention_dense_baseline"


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
    weights = (weights if mask is None else weights + mask).softmax(-1)
    table = coefficient_table(settings.coefficients, value)
    centre = weights @ value
    for _ in range(settings.steps):
        distance = torch.cdist(centre, value, compute_mode="use_mm_for_euclid_dist")
        centre = nn.functional.normalize(weights * trust(distance, table), p=1, dim=-1) @ value
    return centre


def use_dense_attention(model: Any, settings: Settings) -> bool:
    """Switch a Hugging Face model to the dense form, if it is on the attention interface."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    def attend(
        module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None,
        scaling: float | None = None, **_: Any,
    ) -> tuple[Tensor, None]:  # fmt: skip
        output = dense_attention(query, key, value, settings, attention_mask, scaling)
        return output.transpose(1, 2).contiguous(), None

    name = f"{_IMPLEMENTATION}_{settings.steps}"
    AttentionInterface.register(name, attend)
    AttentionMaskInterface.register(name, eager_mask)
    model.set_attn_implementation(name)
    return bool(model.config._attn_implementation == name)
