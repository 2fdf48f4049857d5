"""Have the modules that build Hugging Face masks build banded ones for long inputs.

This only saves memory and time. Wherever it does not apply, the usual mask gives the same result.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._support import compat
from . import banded_mask, interface, patches
from .code import code_of
from .layer import layer_of

_BUILDERS = (
    "create_causal_mask",
    "create_bidirectional_mask",
    "create_sliding_window_causal_mask",
    "create_bidirectional_sliding_window_mask",
)
_INPUTS = ("input_ids", "inputs_embeds", "hidden_states")


def prepare(module: nn.Module) -> None:
    if layer_of(module) is not None or not hasattr(vars(module).get("config"), "to_dict"):
        return
    names = code_of(module).names
    # Code that reads the implementation's name itself must keep seeing the real one.
    if any(builder in names for builder in _BUILDERS) and compat.ATTENTION_FIELD not in names:
        patches.wrap_method(module, "forward", _with_banded_masks)


def _with_banded_masks(
    module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if torch.compiler.is_compiling() or not _is_long(args, kwargs) or not _would_gain(module):
        return forward(*args, **kwargs)
    # If another thread ends this early, the pass merely builds the usual mask.
    config = interface.real_config(module)
    try:
        module.config = interface.ConfigView(config)
        return forward(*args, **kwargs)
    finally:
        module.config = config


def _is_long(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(
        isinstance(x, Tensor) and x.dim() > 1 and x.shape[1] >= banded_mask.SHORTEST
        for x in (*args[:1], *map(kwargs.get, _INPUTS))
    )


def _would_gain(module: nn.Module) -> bool:
    """Whether a defended layer will read the mask, and no compiler or tracer will."""
    inside = list(module.modules())
    if compat.is_tracing() or any(map(compat.may_be_compiled, inside[1:])):
        return False
    layers = map(layer_of, inside)
    return compat.HAS_LAZY_TENSORS and any(
        each is not None and not each.is_paused for each in layers
    )
