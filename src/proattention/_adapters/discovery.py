"""List the attention layers of a model, whether or not they can be defended."""

import re
from typing import NamedTuple

import torch
from torch import nn

from . import geometric, handwritten, interface, repeats, torch_nn
from .code import code_of, forget_code
from .layer import Adapter, layer_of

# The first that recognises a module gets it.
ADAPTERS: tuple[Adapter, ...] = (interface, torch_nn, geometric, handwritten)

_FOREIGN_KERNEL = re.compile(
    r"flex_attention|_?flash_att(n|ention)_\w*(func|forward)|memory_efficient_attention|sageattn"
)
_OTHER_AXES = {
    "channels": re.compile(r"XCA|CrossCovariance|Channel\w*(Attention|Attn)"),
    "layers": re.compile(r"AttentionResidual$"),
}
_SCRIPTED_ATTENTION = re.compile(r"aten::(softmax|scaled_dot_product_attention|_native_multi_head)")


class Site(NamedTuple):
    """A module that holds attention."""

    path: str
    module: nn.Module
    adapter: Adapter | None
    obstacle: str | None  # why it cannot be defended
    uses: int

    @property
    def names(self) -> list[str]:
        """A name for each time that one pass runs it."""
        if self.uses == 1:
            return [self.path]
        return [f"{self.path}#{use}" for use in range(self.uses)]


def find_sites(model: nn.Module) -> list[Site]:
    """In the order of `named_modules`."""
    forget_code()
    uses = repeats.uses_by_module(model)
    sites: list[Site] = []
    seen: set[nn.Module] = set()
    holders: set[nn.Module] = set()

    def visit(path: str, module: nn.Module, in_attention: bool) -> None:
        seen.add(module)
        start = len(sites)
        adapter, obstacle = _examine(module)
        if adapter is None and layer_of(module) is not None:
            obstacle = obstacle or "its forward was replaced after robustify"
        if adapter is not None or obstacle is not None:
            sites.append(Site(path, module, adapter, obstacle, uses.get(module, 1)))
        is_site = len(sites) > start
        children = [] if isinstance(module, torch.jit.ScriptModule) else module.named_children()
        for name, child in children:
            if child not in seen:
                visit(f"{path}.{name}" if path else name, child, in_attention or is_site)
        if len(sites) > start or any(child in holders for child in module.children()):
            holders.add(module)
        elif not in_attention and handwritten.looks_like_attention(module):
            sites.append(Site(path, module, None, "its code calls no softmax", 1))
            holders.add(module)

    visit("", model, in_attention=False)
    return sites


def _other_axis(module: nn.Module) -> str | None:
    for axis, pattern in _OTHER_AXES.items():
        if pattern.search(type(module).__name__):
            return f"it attends over {axis}, not tokens"
    return None


def _examine(module: nn.Module) -> tuple[Adapter | None, str | None]:
    if isinstance(module, torch.jit.ScriptModule):
        attends = _SCRIPTED_ATTENTION.search(str(getattr(module, "inlined_graph", "")))
        return None, "it is TorchScript; robustify the original module" if attends else None
    for adapter in ADAPTERS:
        finding = adapter.examine(module)
        if finding is not None:
            return adapter, finding.obstacle or _other_axis(module)
    kernel = next(filter(_FOREIGN_KERNEL.fullmatch, code_of(module).names), None)
    return None, None if kernel is None else f"it calls {kernel}"
