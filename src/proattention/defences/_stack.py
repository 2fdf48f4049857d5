"""Put a stack of defences on a model, pause it, and take it off.

ProAttention keeps its state in the layers that it defends, so a part of a model can have it. The
other defences are noted on the model that they were put on.
"""

import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from torch import nn

from .._adapters import saving
from .._adapters.install import config_of, paused, uninstall
from .._adapters.layer import UndefendedWarning, layers_in
from .._adapters.saving import STACK_ATTRIBUTE
from .._config import Config
from .._models.modules import is_sentence_model, transformer_in
from .._support.errors import InputError
from .._support.files import Record
from ._attention import ProAttention
from ._protocol import Defence, overrides, wrappers_in

STACK_FORMAT = 1
Module = TypeVar("Module", bound=nn.Module)

_pausing = threading.RLock()


@dataclass
class _Stack:
    defences: tuple[Defence, ...]
    pauses: int = 0  # open `disabled` blocks

    def to_dict(self, attention: Config | None) -> Record:
        """What a saved model's config.json holds."""
        stack = [*self.defences, *([ProAttention(attention)] if attention else [])]
        return {"format": STACK_FORMAT, "defences": [defence.to_dict() for defence in stack]}

    def __getstate__(self) -> Record:
        # No block would ever end for a copy made inside one.
        if self.pauses and any(overrides(defence, "attach") for defence in self.defences):
            raise InputError("this model cannot be copied while its defences are disabled")
        return vars(self) | {"pauses": 0}


def _stacks_in(model: nn.Module) -> list[tuple[nn.Module, _Stack]]:
    return [(m, vars(m)[STACK_ATTRIBUTE]) for m in model.modules() if STACK_ATTRIBUTE in vars(m)]


def defences_of(model: nn.Module) -> list[Defence]:
    """The stack that would give a plain copy the same defences. ProAttention comes last."""
    others = [defence for _, stack in _stacks_in(model) for defence in stack.defences]
    return [*others, ProAttention(config)] if (config := config_of(model)) else others


def active_wrappers(model: nn.Module) -> tuple[Defence, ...]:
    # The model may since have been wrapped, as torch.compile does.
    stacks = (vars(module).get(STACK_ATTRIBUTE) for module in model.modules())
    stack = next(filter(None, stacks), None)
    return wrappers_in(stack.defences) if stack and not stack.pauses else ()


def is_disabled(model: nn.Module) -> bool:
    stacks = [stack for _, stack in _stacks_in(model)]
    return any(stack.pauses for stack in stacks) or any(each.pauses for each in layers_in(model))


def put_on(model: Module, stack: Sequence[Defence]) -> Module:
    """Replace the model's defences. A call that raises changes nothing."""
    earlier = defences_of(model)
    try:
        _replace(model, stack)
    except BaseException:
        if defences_of(model) != earlier:
            with warnings.catch_warnings(action="ignore", category=UndefendedWarning):
                _replace(model, earlier)
        raise
    return model


def _replace(model: nn.Module, stack: Sequence[Defence]) -> None:
    for module, old in _stacks_in(model):
        for defence in () if old.pauses else reversed(old.defences):
            defence.detach(module)
        del vars(module)[STACK_ATTRIBUTE]
    # ProAttention goes first, since it starts by undoing every patch on the model.
    if attention := [defence for defence in stack if isinstance(defence, ProAttention)]:
        attention[0].attach(model)
    else:
        uninstall(model)
    if others := [defence for defence in stack if not isinstance(defence, ProAttention)]:
        # A sentence-transformers model saves its first module's config, so the stack goes there.
        inside = is_sentence_model(model) and wrappers_in(others)
        holder = transformer_in(model).model if inside else model
        new = vars(holder)[STACK_ATTRIBUTE] = _Stack(())
        saving.prepare(holder)
        saving.watch(holder)
        for defence in others:
            defence.attach(holder)
            new.defences += (defence,)


@contextmanager
def disabled(model: Module) -> Iterator[Module]:
    with paused(model), ExitStack() as undo:
        for module, stack in _stacks_in(model):
            _add_pause(module, stack, 1)
            undo.callback(_add_pause, module, stack, -1)
        yield model


def _add_pause(module: nn.Module, stack: _Stack, change: int) -> None:
    with _pausing:
        stack.pauses += change
        if vars(module).get(STACK_ATTRIBUTE) is not stack:  # it was replaced inside the block
            return
        if (stack.pauses, change) == (1, 1):
            for defence in reversed(stack.defences):
                defence.detach(module)
        for defence in () if stack.pauses else stack.defences:
            defence.attach(module)


@contextmanager
def temporarily_defended(model: Module, stack: Sequence[Defence]) -> Iterator[Module]:
    """Inside, the model has this stack in place of its own."""
    own = defences_of(model)
    with ExitStack() as undo:
        if list(stack) != own:
            undo.callback(put_on_quietly, put_on_quietly(model, stack), own)
        yield model


def put_on_quietly(model: Module, stack: Sequence[Defence]) -> Module:
    """For a run, whose report names any layer that is missed."""
    with warnings.catch_warnings(action="ignore", category=UndefendedWarning):
        return put_on(model, stack)


def plain_copy(model: Module) -> Module:
    """An undefended copy that shares the model's weights, so it costs no memory to speak of."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return put_on(copy.deepcopy(model, shared), ())
