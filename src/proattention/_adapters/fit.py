"""What can be told before a module runs about the settings that fit it."""

import re

from torch import nn

from .._errors import InputError
from .._ops import damping
from .._ops.learnable import AnySettings
from . import geometric, interface

_CROSS = re.compile(r"(?i)cross_?att|encoder_attn|EncDecAtt|^multihead_attn$")
_SIGNS = {
    "is_causal": "it is causal",
    "causal": "it is causal",
    "is_cross_attention": "it is cross-attention",
    "is_decoder": "it belongs to a decoder",
    "sliding_window": "it is windowed",
}


def check_fit(module: nn.Module, path: str, mechanism: str, settings: AnySettings) -> None:
    """Raise early where the module gives enough away. The operator has the last word."""
    name, counts = path or "the model", interface.stated_heads(module)
    if counts and settings.heads != 1 and settings.heads not in counts:
        raise InputError(
            f"the settings are for {settings.heads} heads, but {name} has {max(counts)}"
        )
    if settings.adjustments.damping is not None:
        on_edges = mechanism == geometric.MECHANISM
        reason = damping.ON_EDGES if on_edges else _damping_obstacle(module, path)
        if reason is not None:
            raise damping.refusal(reason, name)


def _damping_obstacle(module: nn.Module, path: str) -> str | None:
    if any(map(_CROSS.search, (type(module).__name__, *path.split(".")[-2:]))):
        return _SIGNS["is_cross_attention"]
    for sign, reason in _SIGNS.items():
        value = vars(module).get(sign)
        if isinstance(value, int) and value > 0:
            return reason
    return None
