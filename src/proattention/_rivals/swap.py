"""Put another attention into a Hugging Face encoder, through transformers' own registry."""

import functools
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from .._adapters import interface
from .._adapters.discovery import find_sites
from .._adapters.install import is_robustified
from .._support import compat
from .._support.draws import current_draw
from .._support.errors import InputError
from .attentions import ATTENTIONS, Heads

PREFIX = "proattention-rival-"
_ATTRIBUTE = "_proattention_swap"
_INPUTS = ("input_ids", "pixel_values", "inputs_embeds")
_UNSERVED = ("position_bias", "softcap", "s_aux", "sinks", "sliding_window", "output_attentions")


@dataclass
class _Pass:
    """What the layers of one forward pass share."""

    input: Tensor
    value: Tensor | None = None
    generators: list["np.random.Generator"] = field(default_factory=list)


_pass: ContextVar[_Pass | None] = ContextVar("pass", default=None)


class _Swap:
    """The hooks around the encoder's forward pass."""

    def __init__(self, name: str) -> None:
        _register()
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _Swap, (self.name,)  # so that unpickling in a fresh process registers too

    def begin(self, encoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if compat.attention_name(encoder.config) != PREFIX + self.name:
            _refuse(self.name, "this model", "its attention implementation was changed since")
        given = (*args[:1], *map(kwargs.get, _INPUTS), *args, *kwargs.values())
        _pass.set(next((_Pass(x) for x in given if torch.is_tensor(x)), None))

    def end(self, *_: Any) -> None:
        _pass.set(None)


def swap_attention(model: Any, name: str) -> None:
    if obstacle := _obstacle(model):
        _refuse(name, type(model).__name__, obstacle)
    swap, before = _Swap(name), compat.attention_name(model.config)
    compat.set_attention_name(model.config, PREFIX + name)
    hooks = [
        model.base_model.register_forward_pre_hook(swap.begin, with_kwargs=True),
        model.base_model.register_forward_hook(swap.end, always_call=True),
    ]
    vars(model)[_ATTRIBUTE] = name, before, hooks


def unswap_attention(model: Any) -> None:
    _, before, hooks = vars(model).pop(_ATTRIBUTE)
    compat.set_attention_name(model.config, before)
    for hook in hooks:
        hook.remove()


def _obstacle(model: Any) -> str | None:
    config, sites = interface.real_config(model), find_sites(model)
    if not hasattr(config, "sub_configs"):
        return "it is not a Hugging Face model"
    if _ATTRIBUTE in vars(model):
        return f"it has {ATTENTIONS[vars(model)[_ATTRIBUTE][0]].title} already"
    if is_robustified(model):
        return "it has ProAttention, and a layer can have only one of the two"
    if not sites:
        return "it has no attention layer"
    for site in sites:
        if site.adapter is not interface or interface.real_config(site.module) is not config:
            return f"{site.path} does not take its attention from transformers' interface"
        if vars(site.module).get("is_causal") or config.is_encoder_decoder:
            return "it is not an encoder"
        if vars(site.module).get("sliding_window"):
            return f"{site.path} attends within a window"
    return None


def _refuse(name: str, what: str, reason: str) -> NoReturn:
    raise InputError(
        f"{ATTENTIONS[name].title} cannot serve {what}: {reason}. It is for encoders such as BERT, "
        "RoBERTa, ALBERT, DistilBERT and ViT."
    )


@functools.cache
def _register() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    for name in ATTENTIONS:
        AttentionInterface.register(PREFIX + name, functools.partial(_attend, name))
        AttentionMaskInterface.register(PREFIX + name, functools.partial(_padding_mask, name))


def _padding_mask(
    name: str, *, mask_function: Any, attention_mask: Tensor | None = None, **_: Any
) -> Tensor | None:
    """One row for all queries, where the usual mask has tokens x tokens entries."""
    from transformers.masking_utils import bidirectional_mask_function

    if mask_function is not bidirectional_mask_function:
        _refuse(name, "this model", "its mask hides more than padding")
    return None if attention_mask is None else attention_mask[:, None, None, :]


def _attend(
    name: str,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """The function that transformers calls. It returns (batch, tokens, heads, size)."""
    for keyword in (*_UNSERVED, "is_causal"):
        if kwargs.get(keyword) is not None and kwargs[keyword] is not False:
            _refuse(name, "this call", f"it passes {keyword}")
    if query.shape != key.shape:
        _refuse(name, "this call", "its queries and keys are not of the same tokens and heads")
    wide = torch.promote_types(value.dtype, torch.float32)  # sums over tokens overflow in half
    real = _real_tokens(name, attention_mask, key).to(wide)
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    heads = Heads(
        query.to(wide), key.to(wide), value.to(wide), real, scale,
        dropout if module.training else 0.0, module.training,
    )  # fmt: skip
    with torch.autocast(value.device.type, enabled=False):
        output = ATTENTIONS[name].attend(_with_pass(name, heads))
    return output.to(value.dtype).transpose(1, 2).contiguous(), None


def _real_tokens(name: str, mask: Tensor | None, key: Tensor) -> Tensor:
    batch, _, tokens, _ = key.shape
    if mask is None:
        return key.new_ones(batch, 1, tokens, 1)
    if mask.shape[1:] != (1, 1, tokens):
        _refuse(name, "this call", "its mask differs between queries or heads")
    return (mask == 0 if mask.is_floating_point() else mask != 0).mT.expand(batch, -1, -1, -1)


def _with_pass(name: str, heads: Heads) -> Heads:
    attention, current = ATTENTIONS[name], _pass.get()
    if not (attention.looks_back or attention.random):
        return heads
    if current is None:
        _refuse(name, "this call", "a layer ran by itself, as in gradient checkpointing")
    if attention.looks_back:
        previous, current.value = current.value, heads.value
        return heads._replace(previous_value=previous)
    if not current.generators:
        draw = current_draw()
        rows = zip(current.input.detach().cpu(), heads.real[:, 0, :, 0].bool().cpu(), strict=True)
        current.generators = [draw.generator(_content(row, real)) for row, real in rows]
    return heads._replace(generators=current.generators)


def _content(row: Tensor, real: Tensor) -> bytes:
    is_image = row.ndim > 2
    return (row if is_image else row[real]).double().numpy().tobytes()
