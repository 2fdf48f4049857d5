"""Make `save_pretrained` write the defence into config.json."""

import copy
import inspect
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from torch import nn

from .._config import SAVED_KEY, Config, check_storable, config_from_layers
from .._settings import Settings
from .._support import compat
from .._support.errors import InputError
from . import interface, patches
from .discovery import find_sites
from .layer import UndefendedWarning, layer_of
from .threads import as_one_call

# Saved as the attention implementation. Nothing registers it, so `from_pretrained` raises an error
# that quotes it, where it would otherwise return an undefended model.
_ADVICE = "This model is defended: open it with proattention.pipeline or proattention.load."
MARKER = f"{_ADVICE} Any other attn_implementation would open it WITHOUT its defence"
# transformers.pipeline buries that error in the tracebacks of several classes. Before it loads
# anything, it looks up the class that the config gives for its task, and fails on this name.
_PIPELINES, _REFUSAL = "custom_pipelines", {"impl": "proattention", "pt": [_ADVICE]}
_TASKS = {
    "ForSequenceClassification": (
        "text-classification", "sentiment-analysis", "zero-shot-classification",
    ),
    "ForTokenClassification": ("token-classification", "ner"),
    "ForImageClassification": ("image-classification",),
    "ForMaskedLM": ("fill-mask",),
    "ForCausalLM": ("text-generation",),
    "LMHeadModel": ("text-generation",),
}  # fmt: skip

# On a model, its defences other than ProAttention. In config.json, all of them in that case.
STACK_ATTRIBUTE, STACK_KEY = "_proattention_stack", "proattention_defences"
_saving = ContextVar("saving", default=False)


def current_config(model: nn.Module, prefix: str = "") -> Config | None:
    """The defence that the model has now, with `prefix` dropped from its paths."""
    layers: dict[str, Settings | None] = {}
    for site in find_sites(model):
        layer = layer_of(site.module)
        if layer is not None:
            # A shared layer that was defended alone knows of just one use.
            uses = layer.uses if len(layer.uses) == site.uses else (layer.settings,) * site.uses
            layers |= dict(zip(site.names, uses, strict=True))
        elif site.obstacle is None:
            layers |= dict.fromkeys(site.names)
    if not any(layers.values()):
        return None
    if all(name.startswith(prefix) for name in layers):
        layers = {name.removeprefix(prefix): settings for name, settings in layers.items()}
    return config_from_layers(layers)


def tasks_of(model: nn.Module) -> tuple[str, ...]:
    """The pipelines that its class is for, the usual one first."""
    return next((x for end, x in _TASKS.items() if type(model).__name__.endswith(end)), ())


def came_with_defence(module: nn.Module) -> bool:
    """Whether it was opened from a defended folder, and has had no `robustify` since."""
    return not {SAVED_KEY, STACK_KEY}.isdisjoint(_entries(module))


def _entries(module: nn.Module) -> dict[str, Any]:
    return getattr(interface.real_config(module), "__dict__", {})


def prepare(module: nn.Module) -> None:
    modeling = sys.modules.get("transformers.modeling_utils")
    saves = modeling is not None and isinstance(module, modeling.PreTrainedModel)
    if saves and not patches.is_wrapped(module, "save_pretrained"):
        patches.wrap_method(module, "save_pretrained", _save_between_changes)


def forget(module: nn.Module) -> None:
    """Drop the defence that came with a loaded config, or a later save would bring it back."""
    if came_with_defence(module):
        entries = _entries(module)
        for key in (SAVED_KEY, STACK_KEY):
            entries.pop(key, None)
        if own := {k: x for k, x in entries.pop(_PIPELINES, {}).items() if x != _REFUSAL}:
            entries[_PIPELINES] = own


def watch(module: nn.Module) -> None:
    """Object if this layer is saved in a way that would drop the defence."""
    patches.set_attribute(module, "__prepare_scriptable__", _refuse_script)
    patches.keep_hook(module, module.register_state_dict_pre_hook(_warn_if_dropped))


def _save_between_changes(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    return as_one_call(model, _save_with_defence, model, *args, **kwargs)


def _save_with_defence(model: Any, save: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # Without the base model's prefix, the paths also fit the same weights under another head.
    defence = current_config(model, f"{model.base_model_prefix}.")
    stack = vars(model).get(STACK_ATTRIBUTE)
    if not (defence or stack) or compat.saves_only_adapters(model):  # no config is written
        return save(*args, **kwargs)
    check_storable(defence)
    config = interface.real_config(model)
    marked = _marked(config)
    refused = dict.fromkeys((*tasks_of(model), "feature-extraction"), _REFUSAL)
    vars(marked)[_PIPELINES] = refused | vars(config).get(_PIPELINES, {})
    if stack:
        vars(marked)[STACK_KEY] = stack.to_dict(defence)
    elif defence:
        vars(marked)[SAVED_KEY] = defence.to_dict()
    token = _saving.set(True)
    try:
        model.config = marked
        return save(*args, **kwargs)
    finally:
        model.config = config
        _saving.reset(token)


def _marked(config: Any) -> Any:
    """A copy, as another model may share the config. Its parts can be loaded alone, so them too."""
    marked = copy.copy(config)
    vars(marked)["attn_implementation"] = MARKER
    for name in config.sub_configs:
        if hasattr(vars(config).get(name), "sub_configs"):
            vars(marked)[name] = _marked(vars(config)[name])
    return marked


def _refuse_script() -> None:
    raise InputError("torch.jit.script reads the plain source code; use torch.export instead")


def _warn_if_dropped(*_: Any) -> None:
    frame = None if _saving.get() else inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "save_pretrained":
        frame = frame.f_back
    if frame is not None:
        warnings.warn(
            "the saved folder will not hold the defence, because it is an adapter's, or because "
            "robustify was called on only a part of this model. Keep the settings with "
            "status(model).config.save(folder), and robustify again after loading.",
            UndefendedWarning,
            stacklevel=1,
        )
