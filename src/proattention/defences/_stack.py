"""Put a stack of defences on a model, pause it, and take it off.

ProAttention keeps its state in the layers that it defends, so a part of a model can have it. The
other defences are noted on the model that they were put on.
"""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

import torch
from torch import nn

from .._adapters import patches, saving
from .._adapters.install import config_of, uninstall
from .._adapters.layer import Layer, UndefendedWarning, layers_in
from .._adapters.saving import STACK_ATTRIBUTE
from .._adapters.threads import between_calls, own_frames
from .._config import Config
from .._models.modules import is_sentence_model, transformer_in
from .._ops.custom_op import is_jit_tracing
from .._support import compat
from .._support.errors import InputError, warn
from .._support.files import Record
from ._attention import ProAttention
from ._protocol import Defence, overrides, wrappers_in

STACK_FORMAT = 1
_IN_DECODING = {"isolate"}  # they are attached to the model, but are no part of its forward pass
Module = TypeVar("Module", bound=nn.Module)


@dataclass
class _Stack:
    defences: tuple[Defence, ...]
    pauses: int = 0  # open `disabled` blocks
    has_warned: bool = False  # of a call that went around the defences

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


def stored_defences(model: nn.Module) -> list[Defence]:
    """All but ProAttention."""
    return [defence for _, stack in _stacks_in(model) for defence in stack.defences]


def defences_of(model: nn.Module) -> list[Defence]:
    """The stack that would give a plain copy the same defences. ProAttention comes last."""
    others = stored_defences(model)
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
    if patches.is_shallow_copy(model):
        warn(
            "this is a shallow copy, so the model that it was copied from loses its defence too. "
            "Use copy.deepcopy.",
            UndefendedWarning,
        )
    with between_calls(model):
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
        if outside := [x.name for x in others if wrappers_in([x]) or x.name in _IN_DECODING]:
            refuse = partial(_refuse_export, outside[0])
            patches.keep_hook(holder, holder.register_forward_pre_hook(refuse))
        if wrappers_in(others):
            patches.keep_hook(holder, holder.register_forward_pre_hook(_warn_if_bare))
        for defence in others:
            defence.attach(holder)
            new.defences += (defence,)


def _refuse_export(name: str, model: nn.Module, _: object) -> None:
    """A hook on a model with a defence that a graph of the model would leave behind."""
    stack = vars(model).get(STACK_ATTRIBUTE)
    if (compat.is_exporting() or is_jit_tracing()) and stack is not None and not stack.pauses:
        raise InputError(
            f"an exported model would run WITHOUT the defence {name}, which works outside the "
            "model. Serve it from Python, or call restore first to export the plain model."
        )


def _warn_if_bare(model: nn.Module, _: object) -> None:
    """A hook on a model whose defences stand before it. All of our own calls know of them."""
    if torch.compiler.is_compiling() or model.training:
        return
    stack = vars(model).get(STACK_ATTRIBUTE)
    if stack is None or stack.pauses or stack.has_warned:
        return
    homes = (frame.f_globals.get("__package__") or "" for frame in islice(own_frames(), 1, None))
    if not any(x.startswith("proattention.") and x != patches.__package__ for x in homes):
        warn(
            f"this call goes around the defence {wrappers_in(stack.defences)[0].name}, which runs "
            "only in the pipeline that was given to robustify",
            UndefendedWarning,
        )
        stack.has_warned = True  # not reached where the warning is an error, so each call fails


@contextmanager
def disabled(model: Module) -> Iterator[Module]:
    undo = ExitStack()
    try:
        with between_calls(model):
            for layer in layers_in(model):
                layer.pauses += 1
                undo.callback(_resume, layer)
            for module, stack in _stacks_in(model):
                _add_pause(module, stack, 1)
                undo.callback(_add_pause, module, stack, -1)
        yield model
    finally:
        with undo, between_calls(model):  # the first closes it if the wait is interrupted
            undo.close()


def _resume(layer: Layer) -> None:
    layer.pauses -= 1


def _add_pause(module: nn.Module, stack: _Stack, change: int) -> None:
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
