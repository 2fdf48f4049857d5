"""Put ProAttention on a model, pause it, and take it off."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import nn

from .._config import Config, Selectors, settings_by_layer, with_layers, with_settings
from .._penalties import MCP, Huber, Penalty
from .._settings import Gradient, PenaltyLike, Settings
from .._support.errors import InputError, warn
from . import (
    bypass,
    geometric,
    handwritten,
    interface,
    long_inputs,
    patches,
    repeats,
    saving,
    torch_nn,
)
from .discovery import Site, find_sites
from .fit import check_fit, guard_damping
from .layer import LAYER_ATTRIBUTE, Layer, UndefendedWarning, layer_of, layers_in

Model = TypeVar("Model", bound=nn.Module)
Plan = list[tuple[Site, Layer]]

# Each sees every module that has a defended layer inside it.
_SURROUNDINGS = (repeats.prepare, long_inputs.prepare, torch_nn.prepare, saving.prepare)
_NAMES_IN_A_MESSAGE = 8
_T5_FAMILY = {"t5", "mt5", "umt5", "longt5"}  # their values lie much further apart


def install_attention(
    model: Model, penalty: PenaltyLike | Config | None = None, **settings: Any
) -> Model:
    """Do what `robustify` says of ProAttention. A call that raises changes nothing."""
    given = {name: value for name, value in settings.items() if value is not None}
    layers = given.pop("layers", None)
    config = penalty if isinstance(penalty, Config) else Config(penalty)
    config = with_settings(config, **given)
    sites = find_sites(model)
    if config.penalty is None:
        config = dataclasses.replace(config, penalty=default_penalty(model, sites))

    plan = _plan(model, sites, config, layers)
    if isinstance(penalty, Config) and "steps" not in given and _changes_nothing(plan):
        message = "this config is plain attention, with 0 steps and no other change"
        warn(f"{message}: it protects nothing", UndefendedWarning)
    earlier = [(site, layer) for site in sites if (layer := layer_of(site.module)) is not None]
    try:
        _install(model, sites, plan)
    except BaseException:
        _install(model, sites, earlier)
        raise
    return model


def uninstall(model: Model) -> Model:
    for module in model.modules():
        patches.revert(module)
        saving.forget(module)
    return model


@contextmanager
def differentiated(model: nn.Module, gradient: Gradient) -> Iterator[None]:
    """Forward passes inside the block get this gradient, whatever the model's own settings say."""
    before = {layer: layer.uses for layer in layers_in(model)}
    distinct = {settings for uses in before.values() for settings in uses}
    changed = {old: old and dataclasses.replace(old, gradient=gradient) for old in distinct}
    try:
        for layer, uses in before.items():
            layer.uses = tuple(changed[settings] for settings in uses)
        yield
    finally:
        for layer, uses in before.items():
            layer.uses = uses


def is_robustified(model: nn.Module) -> bool:
    """Whether any layer has the defence, even if it is disabled just now."""
    return bool(layers_in(model))


def config_of(model: nn.Module) -> Config | None:
    """Settings that give a plain copy of the model the same defence; None if it has none."""
    return saving.current_config(model) if is_robustified(model) else None


def _plan(model: nn.Module, sites: list[Site], config: Config, layers: Selectors | None) -> Plan:
    """The layers to attach. Every error and warning comes from here, before any change."""
    if not sites:
        raise InputError(
            f"found no attention layer in {type(model).__name__}, so there is nothing to defend. "
            "If it has one, call proattention.attention or proattention.aggregate in its code."
        )
    names = [name for site in sites for name in site.names]
    if layers is not None:
        config = with_layers(config, layers, names)
    chosen = iter(settings_by_layer(config, names))
    plan: Plan = []
    peers: list[Layer] = []
    missed = []
    for site in sites:
        shared: dict[Settings | None, Settings | None] = {}  # equal settings become one object
        uses = tuple(shared.setdefault(each := next(chosen), each) for _ in site.names)
        if not any(uses):
            continue
        if site.adapter is None or site.obstacle is not None:
            missed.append(site)
            continue
        for settings in filter(None, shared):
            check_fit(site.module, site.path, site.adapter.MECHANISM, settings)
        peers.append(Layer(site.path, site.adapter.MECHANISM, uses, peers))
        plan.append((site, peers[-1]))
    if not plan:
        raise InputError(f"no attention layer can be defended: {_listed(missed)}")
    if missed:
        warn(
            f"{len(missed)} of {len(missed) + len(plan)} attention layers stay undefended: "
            f"{_listed(missed)}. status(model) lists them all.",
            UndefendedWarning,
        )
    return plan


def _changes_nothing(plan: Plan) -> bool:
    """As in the config that `tune` writes when nothing beats the plain model."""
    return all(
        settings.steps == 0 and not settings.adjustments.active
        for _, layer in plan
        for settings in filter(None, layer.uses)
    )


def _listed(sites: list[Site]) -> str:
    by_obstacle: dict[str | None, list[str]] = {}
    for site in sites:
        by_obstacle.setdefault(site.obstacle, []).append(site.path or type(site.module).__name__)
    parts = []
    for obstacle, paths in by_obstacle.items():
        more = len(paths) - _NAMES_IN_A_MESSAGE
        shown = ", ".join(paths[:_NAMES_IN_A_MESSAGE]) + (f" and {more} more" if more > 0 else "")
        parts.append(f"{shown} ({obstacle})")
    return "; ".join(parts)


def _install(model: nn.Module, sites: list[Site], plan: Plan) -> None:
    uninstall(model)
    holders, unhooked = {site.module for site in sites}, torch_nn.takes_no_hooks(model)
    for site, layer in plan:
        assert site.adapter is not None
        patches.set_attribute(site.module, LAYER_ATTRIBUTE, layer)
        site.adapter.attach(site.module, layer)
        saving.watch(site.module)
        if site.module not in unhooked:
            bypass.watch_layer(site.module, layer)
        if any(each and each.adjustments.damping is not None for each in layer.uses):
            patches.keep_hook(site.module, guard_damping(site.module))
    enclosing = [site.module for site, layer in plan if layer.mechanism == handwritten.MECHANISM]
    for nested in {each for outer in enclosing for each in outer.modules() if each is not outer}:
        if nested in holders:
            handwritten.shield(nested)
    for module in filter(is_robustified, model.modules()):
        for prepare in _SURROUNDINGS:
            prepare(module)
    if plan and model not in unhooked:
        patches.keep_hook(model, model.register_forward_hook(bypass.ModelCheck(model, sites)))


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
