"""The penalty that `robustify` gives each kind of model when the user names none."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from ._adapters import geometric, interface
from ._adapters.discovery import Site
from ._penalties import MCP, Huber, Penalty

_T5_FAMILY = {"t5", "mt5", "umt5", "longt5"}  # their values lie much further apart


def default_penalty(model: nn.Module, sites: Sequence[Site]) -> Penalty:
    """MCP on graphs, where its gain survives attack. Elsewhere it does not, so a mild Huber."""
    if {site.adapter for site in sites if site.adapter} == {geometric}:
        return MCP(gamma=4)
    modules: list[Any] = list(model.modules())
    reads_text = {
        module.main_input_name == "input_ids" and not module.config.is_encoder_decoder
        for module in modules
        if "config" in vars(module) and hasattr(type(module), "main_input_name")
    }
    decodes = any(
        vars(module).get("is_causal") is True or hasattr(type(module), "generate")
        for module in modules
    )
    kinds = {getattr(interface.real_config(module), "model_type", None) for module in modules}
    if kinds & _T5_FAMILY and (decodes or reads_text != {True}):
        return Huber(delta=24)
    if reads_text == {True}:
        return Huber(delta=10 if decodes or any(map(_is_causal_lm, kinds)) else 2)
    writes_text = any(
        hasattr(type(module), "generate") and getattr(module, "main_input_name", "") == "input_ids"
        for module in modules
    )
    return Huber(delta=10 if writes_text else 4)


def _is_causal_lm(model_type: str | None) -> bool:
    """For decoders with hand-written attention and no language head, which give no other sign."""
    if model_type is None:
        return False
    from transformers.models.auto import modeling_auto as auto

    return (
        model_type in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and model_type not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )
