"""torch's own attention, for calls with no step to take."""

import math

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .call import Call, hiding_level


def serves(call: Call) -> bool:
    """Whether SDPA can say what this call does, without a mask larger than the call's own."""
    if call.steps or call.softcap is not None or call.sinks is not None:
        return False
    unmasked = call.keep is None and call.bias is None
    simple_band = call.last_diagonal is None or (call.last_diagonal == 0 and unmasked)
    return call.first_diagonal is None and simple_band


def attend(call: Call) -> Tensor:
    key, value, mask = call.key, call.value, _mask(call)
    group = call.query.shape[1] // key.shape[1]
    grouped = False  # decided by a branch: under the compiler, a comparison of sizes is no bool
    if group > 1 and mask is not None and key.is_cuda:  # no fused kernel there takes both
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    elif group > 1:
        grouped = True
    return scaled_dot_product_attention(
        call.query, key, value, mask, call.dropout_p, is_causal=call.last_diagonal is not None,
        scale=call.scale, enable_gqa=grouped,
    )  # fmt: skip


def _mask(call: Call) -> Tensor | None:
    if call.bias is None:
        return call.keep
    hidden = call.bias <= hiding_level(call.bias.dtype)
    hidden = hidden if call.keep is None else hidden | ~call.keep
    return call.bias.to(call.query.dtype).masked_fill(hidden, -math.inf)
