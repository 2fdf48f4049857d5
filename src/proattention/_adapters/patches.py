"""Reversible changes to one module. Their record lives on it, so copies and pickles keep it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn
from torch.utils.hooks import RemovableHandle

from .._support import compat

_RECORD = "_proattention_patches"
_FORWARDS = ("forward", compat.HOOKED_FORWARD)


@dataclass
class _Record:
    owner: nn.Module | None = None  # None in a pickle of release 0.1.0
    before: dict[str, Any] = field(default_factory=dict)  # lacks the names that were not set
    after: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, Any] = field(default_factory=dict)  # as they were before any wrapping
    hooks: list[RemovableHandle] = field(default_factory=list)


def _record(module: nn.Module) -> _Record:
    return vars(module).setdefault(_RECORD, _Record(module))


def set_attribute(module: nn.Module, name: str, value: Any) -> None:
    """Set a plain attribute, or `__class__`, until `revert`."""
    record = _record(module)
    if name not in record.after and (name == "__class__" or name in vars(module)):
        record.before[name] = getattr(module, name)
    record.after[name] = value
    object.__setattr__(module, name, value)


def wrap_method(module: nn.Module, name: str, wrapper: Callable[..., Any]) -> None:
    """Route a method through `wrapper(module, method, *args, **kwargs)`, keeping its signature."""
    if name == "forward" and compat.HOOKED_FORWARD in vars(module):
        name = compat.HOOKED_FORWARD  # inside accelerate's hook, so that removing that keeps ours
    method = getattr(module, name)
    _record(module).methods.setdefault(name, method)
    set_attribute(module, name, _wrapped(wrapper, module, method))
    set_attribute(module, compat.REPLICATE, functools.partial(_replicate, module))


def _wrapped(wrapper: Callable[..., Any], module: nn.Module, method: Any) -> Any:
    wrapped = functools.partial(wrapper, module, method)
    name = getattr(method, "__name__", "forward")
    vars(wrapped).update(__wrapped__=method, __name__=name, __doc__=method.__doc__)
    return wrapped


def _replicate(module: nn.Module) -> nn.Module:
    """`nn.DataParallel` copies attributes, so a replica's wrappers would run the original."""
    replica = getattr(type(module), compat.REPLICATE)(module)

    def rebound(method: Any) -> Any:
        if isinstance(method, functools.partial) and len(method.args) == 2:
            return _wrapped(method.func, replica, rebound(method.args[1]))
        is_bound = getattr(method, "__self__", None) is module
        return method.__func__.__get__(replica) if is_bound else method

    vars(replica).update({name: rebound(getattr(module, name)) for name in _record(module).methods})
    return replica


def is_wrapped(module: nn.Module, name: str) -> bool:
    return _RECORD in vars(module) and name in _record(module).methods


def keep_hook(module: nn.Module, handle: RemovableHandle) -> None:
    _record(module).hooks.append(handle)


def is_shallow_copy(module: nn.Module) -> bool:
    """Whether it was copied from a changed module, whose parts and record it then shares."""
    return _RECORD in vars(module) and _record(module).owner not in (module, None)


def overwritten(module: nn.Module) -> str | None:
    """The name of an attribute of ours that something else has since replaced."""
    record = vars(module).get(_RECORD)
    for name, ours in record.after.items() if record else ():
        if not any(_leads_to(getattr(module, slot, None), ours) for slot in _slots(name)):
            return name
    return None


def revert(module: nn.Module) -> None:
    """Undo every change. What others have replaced since stays as they left it."""
    record = vars(module).get(_RECORD)
    if record is None:
        return
    for handle in record.hooks:
        handle.remove()
    for name, ours in record.after.items():
        for slot in _slots(name):
            if getattr(module, slot, None) is not ours:
                continue
            if name in record.before:
                object.__setattr__(module, slot, record.before[name])
            elif slot != name:
                object.__setattr__(module, slot, record.methods[name])
            else:
                del vars(module)[slot]
    del vars(module)[_RECORD]


def _slots(name: str) -> tuple[str, ...]:
    """accelerate moves a forward method between these two as its hooks come and go."""
    return _FORWARDS if name in _FORWARDS else (name,)


def _leads_to(current: Any, ours: Any) -> bool:
    while current is not None and current is not ours:
        current = getattr(current, "__wrapped__", None)
    return current is ours
