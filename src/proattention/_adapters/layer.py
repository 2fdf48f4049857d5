"""What an adapter is, and the state that it leaves on an attention module."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from torch import nn

from .._ops.dispatch import Choice
from .._ops.learnable import AnySettings, Learnable
from .._ops.observer import Observer
from .._settings import Settings
from .._support.errors import InputError

LAYER_ATTRIBUTE = "_proattention"
_PLAIN = Settings(steps=0)


class UndefendedWarning(UserWarning):
    """Some attention runs, or will be reloaded, without the defence."""


@dataclass(eq=False)
class Layer:
    """The defence of one attention module. Outside a probe, it holds no tensor and no module."""

    path: str
    mechanism: str
    # An entry for each time that one pass runs the module: one, except in ALBERT. None is plain.
    uses: tuple[Settings | None, ...]
    peers: list["Layer"] = field(repr=False)  # all layers of the same `robustify` call
    pauses: int = 0  # open `disabled` blocks
    choice: Choice | None = None  # what served the last uncompiled call
    miss: str | None = None  # why a call left attention plain
    # Set by probes, for each use: tensors in place of the settings, and who is told of each call.
    learned: Mapping[int, Learnable] | None = None
    watchers: tuple[tuple[int, Callable[..., None]], ...] = ()

    @property
    def settings(self) -> Settings:
        return next(settings for settings in self.uses if settings is not None)

    def settings_at(self, use: int = 0) -> AnySettings:
        """What a call must use just now."""
        settings = self.uses[use] or _PLAIN
        if self.learned is None or use not in self.learned:
            return settings
        return replace(self.learned[use], gradient=settings.gradient, backend=settings.backend)

    def observer_at(self, use: int = 0) -> Observer | None:
        if not self.watchers:
            return None

        def observe(*seen: Any) -> None:
            for watched, report in self.watchers:
                if watched == use:
                    report(self.settings_at(use), *seen)

        return observe

    def report_miss(self, reason: str) -> None:
        """Say that a call left attention plain: a warning, or an error if no layer is left."""
        known, self.miss = self.miss is not None, reason
        name = self.path or "the model"
        if all(peer.miss is not None and peer.choice is None for peer in self.peers):
            raise InputError(
                f"no attention layer is defended: {name} cannot be reached, because {reason}. "
                "Call restore(model) to run it plain, or use proattention.attention in its code."
            )
        if not known:
            warnings.warn(f"{name} runs undefended: {reason}", UndefendedWarning, stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        # No `disabled` block or probe would ever end for a copy made inside one.
        return {**vars(self), "pauses": 0, "learned": None, "watchers": ()}


def layer_of(module: nn.Module) -> Layer | None:
    return vars(module).get(LAYER_ATTRIBUTE)


def layers_in(model: nn.Module) -> list[Layer]:
    return [layer for layer in map(layer_of, model.modules()) if layer is not None]


def active_layer(module: nn.Module) -> Layer | None:
    """The module's layer, unless it is disabled."""
    layer = getattr(module, LAYER_ATTRIBUTE, None)
    return None if layer is None or layer.pauses else layer


class Detection(NamedTuple):
    """An adapter's word that a module holds attention."""

    obstacle: str | None = None  # why it cannot be defended, if it cannot


class Adapter(Protocol):
    """A Python module that handles one kind of attention module. `discovery` lists them."""

    MECHANISM: str

    def examine(self, module: nn.Module) -> Detection | None:
        """None unless the module is of this kind. It changes nothing."""

    def attach(self, module: nn.Module, layer: Layer) -> None:
        """Defend the module, changing it only through `patches`.

        From then on it must run as before while `layer.pauses` is above 0, and otherwise use
        `layer.settings_at` and `layer.observer_at` and, unless it is being compiled, set
        `layer.choice`.
        """
