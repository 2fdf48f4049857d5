"""`nn.MultiheadAttention`, and the fused paths of `nn.Transformer*` that would go around it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .._support import compat
from .._support.errors import InputError
from . import handwritten, patches
from .layer import Detection, Layer, layers_in

MECHANISM = handwritten.MECHANISM

_WITH_FUSED_PATH = (nn.MultiheadAttention, nn.TransformerEncoder, nn.TransformerEncoderLayer)


class _Watched(TorchFunctionMode):
    """torch takes no fused path, and makes no nested tensor, while a mode is active."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **kwargs or {})


def examine(module: nn.Module) -> Detection | None:
    return Detection() if isinstance(module, nn.MultiheadAttention) else None


def attach(module: nn.Module, layer: Layer) -> None:
    handwritten.attach(module, layer)
    # Code compiled from torch's own modules has no guard that would notice the change.
    compat.forget_compiled_code()


def takes_no_hooks(model: nn.Module) -> set[nn.Module]:
    """Any hook in an encoder layer keeps it off its fused path, which `disabled` must take.

    For an encoder layer that is out of our sight, that is just what the defence needs.
    """
    layers = (each for each in model.modules() if isinstance(each, nn.TransformerEncoderLayer))
    return {module for layer in layers for module in (layer, layer.self_attn)}


def prepare(module: nn.Module) -> None:
    if isinstance(module, _WITH_FUSED_PATH):
        patches.set_attribute(module, "_proattention_inside", layers_in(module))
        patches.wrap_method(module, "forward", _unfused)


def _unfused(module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if all(layer.is_paused for layer in getattr(module, "_proattention_inside", ())):
        return forward(*args, **kwargs)
    if args and getattr(args[0], "is_nested", False):
        raise InputError(
            "the defence takes no nested tensors. nn.TransformerEncoder makes them from padded "
            "input unless it is robustified whole; choose its layers with layers="
        )
    if not torch.compiler.is_dynamo_compiling():
        with _Watched():
            return forward(*args, **kwargs)
    # The compiler overlooks modes, so we fail another of each fused path's conditions.
    if isinstance(module, nn.MultiheadAttention):  # query and key must be one object
        if args:
            return forward(args[0].view_as(args[0]), *args[1:], **kwargs)
        return forward(**kwargs | {"query": kwargs["query"].view_as(kwargs["query"])})
    is_stack = isinstance(module, nn.TransformerEncoder)
    switch = "use_nested_tensor" if is_stack else "activation_relu_or_gelu"
    before = getattr(module, switch)
    try:
        setattr(module, switch, False)
        return forward(*args, **kwargs)
    finally:
        setattr(module, switch, before)


def _do_nothing(*_: Any) -> None:
    """A model that release 0.1.0 pickled names this as a hook."""
