"""`nn.MultiheadAttention`, and the fused paths of `nn.Transformer*` that would go around it."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from . import handwritten, patches
from .layer import Finding, Layer, layer_of

MECHANISM = handwritten.MECHANISM


class _Watched(TorchFunctionMode):
    """torch takes no fused path, and makes no nested tensor, while a mode is active."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **kwargs or {})


def examine(module: nn.Module) -> Finding | None:
    return Finding() if isinstance(module, nn.MultiheadAttention) else None


def attach(module: nn.Module, layer: Layer) -> None:
    handwritten.attach(module, layer)
    if not layer.path:
        # An encoder layer around it is out of our sight. Any hook keeps that off its fused path.
        patches.keep_hook(module, module.register_forward_pre_hook(_do_nothing))


def prepare(module: nn.Module) -> None:
    if isinstance(module, (nn.TransformerEncoder, nn.TransformerEncoderLayer)):
        layers = [layer for layer in map(layer_of, module.modules()) if layer is not None]
        patches.set_attribute(module, "_proattention_inside", layers)
        patches.wrap_method(module, "forward", _unfused)


def _unfused(module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if all(layer.pauses for layer in getattr(module, "_proattention_inside", ())):
        return forward(*args, **kwargs)
    with _Watched():
        return forward(*args, **kwargs)


def _do_nothing(*_: Any) -> None:
    pass
