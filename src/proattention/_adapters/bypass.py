"""Notice, while a model runs, that a call went around a defended layer.

Each adapter notes on its layer that the defence ran. These hooks read the notes, and look into the
model only when one is missing. They see nothing inside compiled code.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from threading import get_ident
from typing import Any

import torch
from torch import nn

from .._support import compat
from .._support.errors import InputError, warn
from . import handwritten, patches
from .code import forward_name
from .discovery import Site, find_sites
from .layer import Layer, UndefendedWarning, active_layer, layer_of, layers_in
from .threads import own_frames

_LIBRARIES = ("torch.", "transformers.")  # their code never takes a layer's `forward` for later


def watch_layer(module: nn.Module, layer: Layer) -> None:
    if intercepts := layer.mechanism == handwritten.MECHANISM:
        patches.wrap_method(module, compat.CLASS_NAME, _refuse_fx)
    is_users = not type(module).__module__.startswith(_LIBRARIES)
    if intercepts and is_users and handwritten.attends_in_forward(module):
        parts = (x for x in module.modules() if x is not module and list(x.parameters(False)))
        for part in islice(parts, 1):
            hook = part.register_forward_pre_hook(partial(_check_caller, module))
            patches.keep_hook(module, hook)
    patches.keep_hook(module, module.register_forward_hook(_check_layer))


def _check_layer(module: nn.Module, *_: Any) -> None:
    if torch.compiler.is_compiling() or (layer := active_layer(module)) is None:
        return
    ran, layer.ran[get_ident()] = layer.ran.get(get_ident()), False
    if not ran and not compat.runs_compiled(module.forward):
        layer.report_bypass("it was called, but other code ran in place of the defence")


def _check_caller(module: nn.Module, *_: Any) -> None:
    """A `forward` that was taken before `robustify` runs no hook but those of the parts."""
    if torch.compiler.is_compiling() or (layer := active_layer(module)) is None:
        return
    if any(getattr(mode, "layer", None) is layer for mode in compat.function_modes()):
        return
    for frame in own_frames():
        if frame.f_code.co_name == "forward" and frame.f_locals.get("self") is module:
            layer.report_bypass(
                "its forward method was taken before robustify, or from its class; call the "
                "module itself"
            )


def _refuse_fx(_: nn.Module, class_name: Callable[[], str]) -> str:
    """torch.fx asks the module that it traces for its name, and then runs its class's code."""
    if any(x.f_globals.get("__name__") == compat.FX_TRACER for x in islice(own_frames(), 2)):
        raise InputError("torch.fx would trace the plain code of this layer; use torch.export")
    return class_name()


class ModelCheck:
    """A hook on the whole model, for the layers that a call never reached.

    That is often right, as for a vision tower in a call without images. It is a miss only if the
    modules that lead to the layer have changed.
    """

    def __init__(self, model: nn.Module, sites: Sequence[Site]) -> None:
        self.layers, self.known = layers_in(model), {site.module for site in sites}
        self.forwards = {each: forward_name(each) for each in model.modules() if layers_in(each)}
        self.shape = self._shape()

    def __call__(self, model: nn.Module, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        thread = get_ident()
        idle = {x for x in self.layers if x.ran.pop(thread, None) is None and not x.is_paused}
        if idle and (shape := self._shape()) != self.shape:
            self._report_replaced_code(model, idle)
            self._report_new_attention(model)
            self.shape = shape  # last, so that a warning which is an error comes in each call

    def _shape(self) -> list[tuple[int, ...]]:
        return [
            (id(vars(each).get("forward") or type(each).forward), *map(id, compat.children(each)))
            for each in self.forwards
        ]

    def _report_replaced_code(self, model: nn.Module, idle: set[Layer]) -> None:
        for path, module in model.named_modules():
            replaced = module in self.forwards and self.forwards[module] != forward_name(module)
            if replaced and idle.issuperset(inside := layers_in(module)):
                for layer in inside:
                    name = path or "the model"
                    layer.report_bypass(f"the forward of {name} was replaced after robustify")

    def _report_new_attention(self, model: nn.Module) -> None:
        sites = find_sites(model)
        for site in sites:
            if site.module not in self.known and layer_of(site.module) is None:
                reason = "it was put in after robustify; call robustify again"
                warn(f"{site.path or 'the model'} runs undefended: {reason}", UndefendedWarning)
        self.known = {site.module for site in sites}
