"""What an adapter is, and the state that it leaves on an attention module."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import Any, NamedTuple, Protocol

import torch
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
    paused_threads: list[int] = field(default_factory=list)  # inside `paused_in_this_thread`
    choice: Choice | None = None  # what served the last uncompiled call
    miss: str | None = None  # why a call left attention plain
    bypass: str | None = None  # why the last call went around the defence altogether
    warning_raised: bool = False
    # By thread: the defence has run in this call of the model, and, if True, of the module too.
    ran: dict[int, bool] = field(default_factory=dict, repr=False)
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

    @property
    def is_paused(self) -> bool:
        # The compiler cannot trace `get_ident`, so the empty list comes first.
        return self.pauses > 0 or (bool(self.paused_threads) and get_ident() in self.paused_threads)

    def note_run(self, choice: Choice | None) -> None:
        """The defence has run. Compiled code keeps no notes."""
        if not torch.compiler.is_compiling():
            self.choice, self.bypass, self.ran[get_ident()] = choice or self.choice, None, True

    def report_bypass(self, reason: str) -> None:
        known, self.bypass = self.bypass is not None, reason
        self._warn(reason, known)

    def report_miss(self, reason: str) -> None:
        """Say that a call left attention plain: a warning, or an error if no layer is left."""
        known, self.miss = self.miss is not None, reason
        name = self.path or "the model"
        if all(peer.miss is not None and peer.choice is None for peer in self.peers):
            raise InputError(
                f"no attention layer is defended: {name} cannot be reached, because {reason}. "
                "Call restore(model) to run it plain, or use proattention.attention in its code."
            )
        self._warn(reason, known)

    def _warn(self, reason: str, known: bool) -> None:
        """Once is enough, unless the user has made the warning an error: then each call fails."""
        if not known or self.warning_raised:
            self.warning_raised = True
            message = f"{self.path or 'the model'} runs undefended: {reason}"
            warnings.warn(message, UndefendedWarning, stacklevel=3)
            self.warning_raised = False

    def __getstate__(self) -> dict[str, Any]:
        # No `disabled` block or probe would ever end for a copy made inside one.
        return vars(self) | {"pauses": 0, "learned": None, "watchers": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, paused_threads=[], ran={})  # the threads are not the copy's


def layer_of(module: nn.Module) -> Layer | None:
    return vars(module).get(LAYER_ATTRIBUTE)


def layers_in(model: nn.Module) -> list[Layer]:
    return [layer for layer in map(layer_of, model.modules()) if layer is not None]


def active_layer(module: nn.Module) -> Layer | None:
    """The module's layer, unless it is disabled."""
    layer = getattr(module, LAYER_ATTRIBUTE, None)
    return None if layer is None or layer.is_paused else layer


@contextmanager
def paused_in_this_thread(model: nn.Module) -> Iterator[None]:
    """For a plain pass in the midst of serving, when the other threads must stay defended."""
    with ExitStack() as undo:
        for layer in layers_in(model):
            layer.paused_threads.append(get_ident())
            undo.callback(layer.paused_threads.remove, get_ident())
        yield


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

        From then on it must run as before while `layer.is_paused`, and otherwise use
        `layer.settings_at` and `layer.observer_at`, and call `layer.note_run`.
        """
