"""What can be told before a module runs about the settings that fit it."""

import inspect
import re
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .._ops import damping
from .._ops.learnable import AnySettings
from .._support.errors import InputError
from . import geometric, interface
from .layer import active_layer

_CROSS = re.compile(r"(?i)cross_?att|encoder_attn|EncDecAtt|^multihead_attn$")
_OTHER_INPUTS = (
    "encoder_hidden_states", "key_value_states", "cross_attention_states", "context", "memory",
)  # fmt: skip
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
    on_edges = mechanism == geometric.MECHANISM
    if on_edges and settings.adjustments.temperature is not None and not geometric.tempers(module):
        raise InputError(f"{name} takes no temperature: its forward never calls edge_updater")
    if settings.adjustments.damping is not None:
        reason = damping.ON_EDGES if on_edges else _damping_obstacle(module, path)
        if reason is not None:
            raise damping.refusal(reason, name)


def guard_damping(module: nn.Module) -> RemovableHandle:
    """Refuse cross-attention by the module's arguments. Equal lengths hide it from the operator."""
    names = tuple(inspect.signature(module.forward).parameters)
    return module.register_forward_pre_hook(partial(_refuse_cross, names), with_kwargs=True)


def _refuse_cross(names: tuple[str, ...], module: nn.Module, args: Any, kwargs: Any) -> None:
    layer = active_layer(module)
    if layer is None:
        return
    given = dict(zip(names, args, strict=False)) | kwargs
    others = [name for name in _OTHER_INPUTS if isinstance(given.get(name), Tensor)]
    if "query" in given and isinstance(given.get("key"), Tensor):
        others += [] if given["key"] is given["query"] else ["key"]
    if others:
        reason = f"it is cross-attention, with a separate {others[0]!r}"
        raise damping.refusal(reason, layer.path or "the model")


def _damping_obstacle(module: nn.Module, path: str) -> str | None:
    if any(map(_CROSS.search, (type(module).__name__, *path.split(".")[-2:]))):
        return _SIGNS["is_cross_attention"]
    for sign, reason in _SIGNS.items():
        value = vars(module).get(sign)
        if isinstance(value, int) and value > 0:
            return reason
    return None
