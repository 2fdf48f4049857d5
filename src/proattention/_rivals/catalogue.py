"""The rivals that become part of a model: install one by name, train with it, and save it."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from .._adapters.interface import real_config
from .._adapters.saving import MARKER
from .._support import compat
from .._support.errors import InputError
from .attentions import ATTENTIONS
from .pooling import add_pooling, diversification_loss
from .swap import swap_attention

TOKEN_POOLING = "token-pooling"
NAMES = (*ATTENTIONS, TOKEN_POOLING)
RIVAL_KEY, FORMAT = "proattention_rival", 1  # the entry in a saved model's config.json
_INSTALLED = "_proattention_rival"


def install(model: Any, name: str) -> None:
    """Change a Hugging Face model in place and for good. `save_pretrained` saves the change."""
    if name not in NAMES:
        raise InputError(f"unknown rival {name!r:.60}; choose from {', '.join(NAMES)}")
    if (installed := rival_of(model)) == name:
        return
    if installed is not None:
        raise InputError(f"the model has {title_of(installed)}, so it cannot take {title_of(name)}")
    if not compat.names_attention(real_config(model)):
        raise InputError(f"{title_of(name)} needs a Hugging Face model; got {type(model).__name__}")
    if name == TOKEN_POOLING:
        add_pooling(model)
    else:
        swap_attention(model, name)
    vars(model)[_INSTALLED] = name
    # The marker makes `from_pretrained` raise, where it would return an ordinary model.
    entry = {"format": FORMAT, "name": name}
    vars(real_config(model)).update({RIVAL_KEY: entry, "attn_implementation": MARKER})


def rival_of(model: nn.Module) -> str | None:
    holder = _holder(model)
    return None if holder is None else vars(holder)[_INSTALLED]


def is_random(model: nn.Module) -> bool:
    attention = ATTENTIONS.get(rival_of(model) or "")
    return attention is not None and attention.random


def title_of(name: str) -> str:
    return ATTENTIONS[name].title if name in ATTENTIONS else "token-aware pooling"


def forward(model: nn.Module, inputs: Mapping[str, Any]) -> tuple[Any, Tensor | float]:
    """The model's output, and what its rival adds to the training loss."""
    holder = _holder(model)
    if holder is None or rival_of(holder) != TOKEN_POOLING or not holder.training:
        return model(**inputs), 0.0
    # The other implementations keep their weights to themselves.
    compat.set_attention_name(real_config(holder), "eager")
    output = model(**{**inputs, "output_attentions": True, "return_dict": True})
    return output, diversification_loss(output.attentions)


def saved_rival(config: Mapping[str, Any]) -> str | None:
    """The rival that a saved config.json names."""
    entry = config.get(RIVAL_KEY)
    if entry is None:
        return None
    is_known = isinstance(entry, dict) and entry.get("name") in NAMES
    if not is_known or entry != {"format": FORMAT, "name": entry["name"]}:
        raise InputError(
            f"this release cannot read the model's {RIVAL_KEY} entry, {entry!r:.120}; upgrade "
            "proattention"
        )
    return str(entry["name"])


def _holder(model: nn.Module) -> nn.Module | None:
    return next((module for module in model.modules() if _INSTALLED in vars(module)), None)
