"""Change a model between the calls that other threads make, so that each call sees one defence.

A call takes no lock: a plain model has none to take, and its calls must be waited for too. So a
change puts a gate on every module, and notes the calls that stand in the other threads' stacks.
It holds new calls back, waits for the noted ones to end, and leaves nothing on the model.

Only a thread itself can tell which model it is calling, which it does at the next gate: reading
the variables of another thread's frame can crash Python.
"""

import gc
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import nn

from .._support import compat

Result = TypeVar("Result")
Frames = list[FrameType]

# The methods that make one answer. Any other, such as a server's loop, might never end.
_CALLS = {nn.Module.__call__.__name__, "forward", "generate", "encode", "predict", "as_one_call"}
_POLL = 0.001
_PATIENCE = 1.0  # seconds to wait for a call that may have nothing to do with the waiter

_turn = threading.Condition()
_changes: list["_Change"] = []
_changers: list[int] = []  # the threads that make a change, or wait to


class _Change:
    def __init__(self, model: nn.Module) -> None:
        self.model, self.modules = model, {id(module): module for module in model.modules()}
        self.thread, self.ended = threading.get_ident(), threading.Event()
        self.running: set[FrameType] | None = None  # the calls, of any model, that began before it
        self.confirmed: set[FrameType] = set()  # those known to be calls of this model

    def wait_for_running_calls(self) -> None:
        with _turn:
            stacks = _other_stacks()
            self.running = set(filter(_is_call, chain(*stacks)))
            _turn.notify_all()
        computing, since = set(self._layers_at_work(stacks)), time.monotonic()
        while self.running:
            time.sleep(_POLL)
            with _turn:
                self.running.intersection_update(chain(*_other_stacks()))
                if not computing.isdisjoint(self.running):
                    since = time.monotonic()
                elif time.monotonic() - since > _PATIENCE:
                    self.running &= self.confirmed

    def _layers_at_work(self, stacks: list[Frames]) -> Iterator[FrameType]:
        """These may be ours, and may compute for long before they reach a gate."""
        classes = {type(module) for module in self.modules.values()} if stacks else ()
        forwards = (inspect.unwrap(inspect.getattr_static(each, "forward")) for each in classes)
        ours = {getattr(each, "__code__", None) for each in forwards}
        for stack in stacks:
            inner = next((x for x in stack if x.f_code.co_name in ("forward", "admit")), None)
            if inner is not None and inner.f_code in ours:
                yield inner

    def admit(self, module: nn.Module, stack: Frames) -> None:
        """Return at once to a running call, and to a new one after the change."""
        calls = {x for x in stack if _is_call(x) and id(_called(x)) in self.modules}
        with _turn:
            _turn.wait_for(lambda: self.running is not None)
            if running := calls.intersection(self.running or ()):
                self.confirmed |= running
                return
        # A running call may have handed a part of the model to this thread, and be waiting for it.
        if not self.ended.wait(None if module is self.model else _PATIENCE):
            with _turn:
                if self.running:
                    self.running |= calls
                    self.confirmed |= calls
                    return
            self.ended.wait()


def as_one_call(
    self: nn.Module, function: Callable[..., Result], /, *args: Any, **kwargs: Any
) -> Result:
    """Run a function that uses the model `self`, with no change of its defence meanwhile."""
    if not torch.compiler.is_compiling():
        for change in tuple(_changes):
            if id(self) in change.modules and change.thread != threading.get_ident():
                change.admit(self, list(own_frames()))
    return function(*args, **kwargs)


@contextmanager
def between_calls(model: nn.Module, first: Callable[[], object] = tuple) -> Iterator[None]:
    """Inside, no other thread calls or changes the model.

    `first` runs before the wait, and may send more of the new calls through `as_one_call`.
    """
    with ExitStack() as undo:
        if not any(x.thread == threading.get_ident() and x.model is model for x in tuple(_changes)):
            _hold_new_calls(change := _Change(model), undo)
            first()
            change.wait_for_running_calls()
        yield


def _hold_new_calls(change: _Change, undo: ExitStack) -> None:
    def is_free() -> bool:
        others = (each for each in _changes if each.thread != change.thread)
        return all(change.modules.keys().isdisjoint(each.modules) for each in others)

    with _turn:
        _changers.append(change.thread)
        undo.callback(_end, change)
        _turn.wait_for(is_free)
        _changes.append(change)
        is_alone = len(_changers) == 1 and not _other_stacks()
    for module in () if is_alone else change.modules.values():
        if compat.CALL not in vars(module):
            call: Any = getattr(module, compat.CALL, None)
            undo.callback(vars(module).pop, compat.CALL, None)
            vars(module)[compat.CALL] = partial(as_one_call, module, call)


def _end(change: _Change) -> None:
    with _turn:
        _changers.remove(change.thread)
        _changes[:] = [each for each in _changes if each is not change]
        change.running, change.confirmed = set(), set()
        change.ended.set()
        _turn.notify_all()


def _is_pipeline_call(frame: FrameType) -> bool:
    is_theirs = frame.f_globals.get("__package__") == "transformers.pipelines"
    return is_theirs and frame.f_code.co_name == "__call__"


def _is_call(frame: FrameType) -> bool:
    return frame.f_code.co_name in _CALLS or _is_pipeline_call(frame)


def _called(own_frame: FrameType) -> object:
    called = own_frame.f_locals.get("self")
    return getattr(called, "model", None) if _is_pipeline_call(own_frame) else called


def _other_stacks() -> list[Frames]:
    """A thread that asks for a change from inside a call is not waited for, or both would wait."""
    collects = gc.isenabled()
    gc.disable()  # in Python 3.11, a collection lets a thread leave a frame as it is being read
    try:
        innermost = sys._current_frames().items()
        return [list(_frames_from(x)) for thread, x in innermost if thread not in _changers]
    finally:
        if collects:
            gc.enable()


def own_frames() -> Iterator[FrameType]:
    """This thread's stack, from the caller's frame outwards."""
    return _frames_from(sys._getframe(1))


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
