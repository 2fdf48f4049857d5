"""ALBERT runs one attention module at every depth. Each depth still gets its own settings."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from .._support import compat
from .._support.errors import InputError
from . import patches
from .layer import Layer, layer_of

# The count travels with the pass, as a keyword, so threads and interrupts cannot disturb it.
_COUNTS = "proattention_counts"


def uses_by_module(model: nn.Module) -> dict[nn.Module, int]:
    """How often one pass runs each module, for those that it may run more than once."""
    uses: dict[nn.Module, int] = {}
    for stack in filter(_is_stack, model.modules()):
        groups, depth = stack.get_submodule("albert_layer_groups"), _depth(stack)
        count = len(list(groups.children()))
        for index, group in enumerate(groups.children()):
            runs = sum(int(step / (depth / count)) == index for step in range(depth))
            uses |= dict.fromkeys(group.modules(), max(runs, 1))
    return uses


def prepare(module: nn.Module) -> None:
    if _is_stack(module) and any(_varies(layer_of(each)) for each in module.modules()):
        patches.wrap_method(module, "forward", _count_uses)


@contextmanager
def counting(model: nn.Module) -> Iterator[None]:
    """Tell the depths apart inside the block, even where their settings agree."""
    with ExitStack() as undo:
        for stack in filter(_is_stack, model.modules()):
            undo.enter_context(stack.register_forward_pre_hook(_with_counts, with_kwargs=True))
        yield


def use_now(layer: Layer, kwargs: dict[str, Any]) -> int:
    """Which of the layer's uses this run is. It counts the run."""
    if len(layer.uses) == 1:
        return 0
    counts = kwargs.get(_COUNTS)
    if counts is None:
        if _varies(layer) or layer.learned:
            raise InputError(f"{layer.path} has settings by depth, so run the whole encoder")
        return 0
    use = counts.get(layer.path, 0)
    counts[layer.path] = use + 1
    return use


def _is_stack(module: nn.Module) -> bool:
    return "albert_layer_groups" in compat.child_names(module)


def _depth(stack: Any) -> int:
    return stack.config.num_hidden_layers


def _varies(layer: Layer | None) -> bool:
    return layer is not None and not all(each is layer.uses[0] for each in layer.uses)


def _count_uses(_: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs | {_COUNTS: {}})


def _with_counts(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, kwargs | {_COUNTS: {}}
