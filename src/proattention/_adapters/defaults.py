"""The penalty that `robustify` gives each kind of model when the user names none."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from .._penalties import MCP, Huber, Penalty
from . import geometric, interface
from .discovery import Site

_T5_FAMILY = {"t5", "mt5", "umt5", "longt5"}  # their values lie much further apart


def default_penalty(model: nn.Module, sites: Sequence[Site]) -> Penalty:
    """MCP on graphs, where its gain survives attack. Elsewhere it does not, so a mild Huber."""
    if {site.adapter for site in sites if site.adapter} == {geometric}:
        return MCP(gamma=4)
    modules: list[Any] = list(model.modules())
    kinds = {getattr(interface.real_config(module), "model_type", None) for module in modules}
    reads_only_text = {
        module.main_input_name == "input_ids" and not module.config.is_encoder_decoder
        for module in modules
        if "config" in vars(module) and hasattr(type(module), "main_input_name")
    } == {True}
    decodes = any(map(_writes_text, modules)) or (reads_only_text and any(map(_is_causal, modules)))
    if reads_only_text and not decodes:
        return Huber(delta=2)
    if kinds & _T5_FAMILY:
        return Huber(delta=24)
    return Huber(delta=10 if decodes else 4)


def _writes_text(module: nn.Module) -> bool:
    generates = hasattr(type(module), "generate")
    return generates and getattr(module, "main_input_name", "") == "input_ids"


def _is_causal(module: nn.Module) -> bool:
    """By its own flag, or by its type: hand-written attention may give no other sign."""
    from transformers.models.auto import modeling_auto as auto

    kind = getattr(interface.real_config(module), "model_type", None)
    return vars(module).get("is_causal") is True or (
        kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and kind not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
