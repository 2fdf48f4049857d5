"""Modules whose own code calls SDPA, or takes a softmax and multiplies it by values."""

import re
from collections.abc import Callable
from typing import Any

from torch import fx, nn

from .._support import compat
from . import interface, patches
from .code import code_of, other_methods
from .layer import Detection, Layer, active_layer
from .scope import Scope, Traits, is_watched, pause_scopes, resume_scopes
from .weights import FUSED, PRODUCTS

MECHANISM = "intercepted calls"

_NAMED = re.compile(r"(Attention|Attn|MHA|MHSA|MSA)(Rope|Cl|V\d+|\d[dD]|Block|Layer)?$")
_MENTIONED = re.compile(r"(?i)attention|attn")
_OVER_EXPERTS = re.compile(r"Rout(er|ing)|Gat(e|ing)|Mo[eE]|Expert")
_ROUTING = re.compile(r"(?i)rout(er|ing)|moe|expert")
_WEIGHTS = re.compile(r"(att|attn|attention)s?(_(weight|prob|score|map)s?)?")
_QUERY = re.compile(r"(?i)(to_|w_?|linear_|fc_)?(q|query|qkv|query_key_value)(_?proj|_lin\w*)?")
_PROJECTION = re.compile(r"(?i)(to_)?(qkv|query_key_value)(_?proj)?|(q|query)_?proj|to_q")


def is_named_attention(module: nn.Module) -> bool:
    return bool(_NAMED.search(type(module).__name__))


def looks_like_attention(module: nn.Module) -> bool:
    """For code that calls no softmax: it may spell one out, or be handed its attention function."""
    if is_named_attention(module) or type(module).__module__.startswith("transformers."):
        return is_named_attention(module)
    names = code_of(module).names
    spelled = names.keys() >= {"log_softmax", "exp"} and sum(names[x] for x in PRODUCTS) > 1
    return spelled or any(_PROJECTION.fullmatch(name) for name, _ in module.named_children())


def examine(module: nn.Module) -> Detection | None:
    names, title = code_of(module).names, type(module).__name__
    fused = any(name in names for name in (*FUSED, "ALL_ATTENTION_FUNCTIONS"))
    products = sum(names[name] for name in PRODUCTS)
    declared = _declares_attention(module)
    if not fused:
        if not _takes_softmax(module, look_inside=declared and products > 0):
            return None
        # Without a telling name, it takes two products: queries by keys, and weights by values.
        if not declared and (products < 2 or _OVER_EXPERTS.search(title)):
            return None
        if products == 0 and not any(map(_multiplies, module.children())):
            return Detection("its softmax feeds no matrix product")
    if "checkpoint" in names and not _attending_methods(module):
        return Detection("it checkpoints something other than a method of its own")
    return Detection()


def attach(module: nn.Module, layer: Layer) -> None:
    compat.function_modes()  # if torch lacks it, refuse now and not in a forward pass
    parts = (f"{name} {type(part).__name__}" for name, part in module.named_modules())
    traits = Traits(
        declared=_declares_attention(module),
        routes=any(map(_ROUTING.search, (*parts, *code_of(module).names))),
        batch_major=type(module).__module__.startswith(("torch.", "transformers.")),
        heads=max(interface.stated_heads(module) | {1}),
        traced=any(isinstance(each, fx.GraphModule) for each in module.modules()),
    )
    patches.set_attribute(module, "_proattention_traits", traits)
    for method in ("forward", *_attending_methods(module)):
        patches.wrap_method(module, method, _intercepted)


def shield(module: nn.Module) -> None:
    """Keep an enclosing layer from taking this layer's attention for its own."""
    patches.keep_hook(module, module.register_forward_pre_hook(pause_scopes))
    patches.keep_hook(module, module.register_forward_hook(resume_scopes, always_call=True))


def _intercepted(module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    layer = active_layer(module)
    if layer is None:
        return forward(*args, **kwargs)
    if is_watched(layer):  # a method that another one calls, or a module that calls itself
        output = forward(*args, **kwargs)
        layer.note_run(None)
        return output
    scope = Scope(layer, module._proattention_traits, (*args, *kwargs.values()))
    with scope:
        output = forward(*args, **kwargs)
    scope.report(output)
    return scope.with_reweighted(output)


def attends_in_forward(module: nn.Module) -> bool:
    """And not in another method, which has its own wrapper."""
    return code_of(module).names.keys().isdisjoint(_attending_methods(module))


def _attending_methods(module: nn.Module) -> list[str]:
    """Those that may run outside `forward`: a decoding step, or a checkpoint's recomputation."""

    def attends(method: str) -> bool:
        names = code_of(module, method).names
        by_hand = "softmax" in names and not PRODUCTS.isdisjoint(names)
        return "forward" not in names and (by_hand or not FUSED.isdisjoint(names))

    return list(filter(attends, other_methods(module)))


def _declares_attention(module: nn.Module) -> bool:
    named = is_named_attention(module) or _MENTIONED.search(type(module).__name__)
    if named or any(map(_QUERY.fullmatch, compat.child_names(module))):
        return True
    code = code_of(module)
    multiplies = "softmax" in code.names and _multiplies(module)
    # A whole Hugging Face model has such variables only to hand its layers' weights on.
    is_whole_model = hasattr(type(module), "main_input_name")
    return multiplies and not is_whole_model and any(map(_WEIGHTS.fullmatch, code.variables))


def _multiplies(module: nn.Module) -> bool:
    return not PRODUCTS.isdisjoint(code_of(module).names)


def _takes_softmax(module: nn.Module, look_inside: bool) -> bool:
    """In its own code, or in a child that is no attention layer itself."""
    if isinstance(module, nn.Softmax) or code_of(module).names.keys() & {"softmax", "Softmax"}:
        return True
    return any(
        isinstance(child, nn.Softmax)
        or (look_inside and _takes_softmax(child, True) and examine(child) is None)
        for child in module.children()
    )
