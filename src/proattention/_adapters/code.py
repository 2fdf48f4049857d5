"""What a module's forward method can call, read from its bytecode.

Bytecode needs no source file and no example input, so this works in a notebook and on a model
whose weights are offloaded.
"""

import dis
import functools
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from torch import autograd, nn

from .._support import compat

# Libraries whose insides say nothing about the module that calls them.
_OPAQUE = (
    "torch.", "proattention.", "einops.", "numpy.", "transformers.utils.",
    "transformers.masking_utils.", "transformers.modeling_utils.", "transformers.integrations.",
)  # fmt: skip
_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_DEREF", "IMPORT_FROM")
_LARGEST_TABLE = 64
_MODULE_STATE = frozenset(vars(nn.Module()))  # its tables of hooks, parameters and children


class Code(NamedTuple):
    # How often each name is loaded. The operator @ is "matmul", and `self.config.x` "config.x" too.
    names: Counter[str]
    words: frozenset[str]  # string constants, which include the keywords of its calls
    variables: frozenset[str]  # the local ones
    functions: tuple[FunctionType, ...]


def code_of(module: nn.Module, method: str = "forward") -> Code:
    """A method, with the methods and functions that it names."""
    held = tuple(
        (name, _function(value))
        for name, attribute in vars(module).items()
        if name not in _MODULE_STATE
        for value in _entries(attribute)
        if inspect.isroutine(value) or isinstance(value, functools.partial)
    )
    cls: type = type(module)
    return _read(cls, held, method)


def forget_code() -> None:
    """A class or a global may have been patched since it was read."""
    _read.cache_clear()


def forward_name(module: nn.Module) -> str:
    """Which function runs at the heart of `forward`, inside any wrappers."""
    function = _function(module.forward)
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"


def other_methods(module: nn.Module) -> list[str]:
    """The ordinary methods besides `forward` that no library of `_OPAQUE` gave its class."""
    members = {name: x for base in type(module).__mro__[::-1] for name, x in vars(base).items()}
    return [
        name
        for name, member in members.items()
        if isinstance(member, FunctionType) and not _is_opaque(_function(member))
        and name != "forward" and not name.startswith("__")
    ]  # fmt: skip


def words_of(function: Any) -> frozenset[str]:
    """A function's parameters and string constants."""
    code = _function(function).__code__
    return _scan(code)[1].union(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


@functools.lru_cache(maxsize=1024)
def _read(cls: type, held: tuple[tuple[str, Any], ...], method: str) -> Code:
    def members(name: str, inherited: bool = False) -> list[Any]:
        found = [value for key, value in held if key == name]
        of_class = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        return found + of_class if inherited else found or of_class[:1]

    names: Counter[str] = Counter()
    words: set[str] = set()
    seen: list[FunctionType] = []
    pending = members(method) + members(compat.HOOKED_FORWARD) * (method == "forward")
    while pending:
        function = _function(pending.pop())
        if not isinstance(function, FunctionType) or function in seen or _is_opaque(function):
            continue
        seen.append(function)
        loaded, constants = _scan(function.__code__)
        names += loaded
        words |= constants
        for name, count in loaded.items():
            # `self.child.forward` is not ours, and `super().forward` is.
            own = members(name, inherited="super" in loaded)
            meant = map(_entries, (*own, *_visible(function, name, loaded)))
            for target in map(_function, chain.from_iterable(meant)):
                pending.append(target)
                if inspect.isroutine(target) and getattr(target, "__name__", name) != name:
                    names[target.__name__] += count  # imported or stored under another name
    variables = frozenset(name for each in seen for name in each.__code__.co_varnames)
    return Code(names, frozenset(words), variables, tuple(seen))


def _visible(function: FunctionType, name: str, loaded: Counter[str]) -> Iterator[Any]:
    """What a name may mean in a function: a global, a closed-over value, or `helpers.name`."""
    scope = function.__globals__
    yield scope.get(name)
    for free, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if free == name and cell != type(cell)():
            yield cell.cell_contents
    for holder in map(scope.get, loaded):
        if isinstance(holder, ModuleType):
            yield vars(holder).get(name)
        elif name == "apply" and isinstance(holder, type) and issubclass(holder, autograd.Function):
            yield holder.forward


def _entries(value: Any) -> Iterable[Any]:
    """Those of a table of functions, any of which may be called; else the value itself."""
    if type(value) not in (dict, list, tuple) or len(value) > _LARGEST_TABLE:
        return (value,)
    return value.values() if isinstance(value, dict) else value


def _function(value: Any) -> Any:
    """The function inside decorators, partials and methods."""
    while True:
        if isinstance(value, (staticmethod, classmethod)) or inspect.ismethod(value):
            value = value.__func__
        elif isinstance(value, (FunctionType, functools.partial)) and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
        elif isinstance(value, functools.partial):
            value = value.func
        else:
            return value


def _is_opaque(function: FunctionType) -> bool:
    home = f"{function.__module__}."
    return home.startswith(_OPAQUE) and not home.startswith("torch.fx.graph_module.")


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType) -> tuple[Counter[str], frozenset[str]]:
    names: Counter[str] = Counter()
    previous = None
    for instruction in dis.get_instructions(code):
        if instruction.opname in _LOADS:
            names[instruction.argval] += 1
            if previous == "config":
                names[f"config.{instruction.argval}"] += 1
        elif instruction.opname == "BINARY_OP" and instruction.argrepr.startswith("@"):
            names["matmul"] += 1
        if instruction.opname != "EXTENDED_ARG":
            previous = instruction.argval if instruction.opname == "LOAD_ATTR" else None
    words: set[str] = set()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_names, inner_words = _scan(constant)
            names += inner_names
            words |= inner_words
        parts = constant if isinstance(constant, tuple) else (constant,)
        words.update(part for part in parts if isinstance(part, str))
    return names, frozenset(words)
