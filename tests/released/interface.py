"""The public names, arguments and flags, as words that later releases may only add to.

`1:data=None` is the second positional argument and its default. `=?` is a default too long to show.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer

import proattention
from proattention.cli import _app

LISTING = Path(__file__).with_name("interface.txt")
# Users receive these and never build one, so how they are built is not promised.
RESULTS = ("Report", "Explanation", "Result", "TunedConfig", "TunedRepair", "Word")


def current():
    found = {}
    for module in _public_modules():
        found[module.__name__] = list(getattr(module, "__all__", ()))
        for name in found[module.__name__]:
            value = getattr(module, name)
            if module is proattention or value is not getattr(proattention, name, None):
                found |= _describe(f"{module.__name__}.{name}", value)
    app = typer.main.get_command(_app)
    for name, command in {"": app, **app.commands}.items():
        found[f"$ proattention {name}".strip()] = list(_flags(command))
    return {name: words for name, words in found.items() if words or "." in name}


def listed():
    lines = LISTING.read_text().splitlines() if LISTING.exists() else []
    return {name: words.split() for name, _, words in (line.partition(" ->") for line in lines)}


def lacking(wanted, present):
    return [
        f"{name} {word}"
        for name, words in wanted.items()
        for word in (words if name in present else ["itself"])
        if word not in present.get(name, ())
    ]


def extend_listing():
    merged = listed()
    for name, words in current().items():
        merged[name] = list(dict.fromkeys([*merged.get(name, ()), *words]))
    LISTING.write_text("".join(" ".join([n, "->", *merged[n]]) + "\n" for n in sorted(merged)))


def _public_modules():
    root = Path(proattention.__file__).parent
    for path in sorted(root.rglob("*.py")):
        parts = [
            part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"
        ]
        if not any(part.startswith("_") for part in parts):
            module = importlib.import_module(".".join(["proattention", *parts]))
            assert hasattr(module, "__all__") or path.name == "__init__.py", f"{path} lacks __all__"
            if hasattr(module, "__all__"):
                yield module


def _describe(name, value):
    if inspect.isfunction(value):
        return {name: list(_arguments(value))}
    if not inspect.isclass(value) or not value.__module__.startswith("proattention"):
        return {}
    own = [kind for kind in value.__mro__ if kind.__module__.startswith("proattention")]
    members = {member for kind in own for member in vars(kind)}
    if dataclasses.is_dataclass(value):
        members |= {field.name for field in dataclasses.fields(value)}
    members = sorted(member for member in members if not member.startswith("_"))
    found = {name: [f".{member}" for member in members]}
    if not (value.__name__ in RESULTS or issubclass(value, Exception) or _is_protocol(value)):
        found[name] += _arguments(value)
    for member in members:
        if inspect.isroutine(method := getattr(value, member, None)):
            found[f"{name}.{member}"] = list(_arguments(method))
    return found


def _is_protocol(kind):
    return vars(kind).get("_is_protocol", False)


def _arguments(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, each in enumerate(parameters):
        start = {each.KEYWORD_ONLY: "", each.VAR_KEYWORD: "**", each.VAR_POSITIONAL: "*"}
        default = "" if each.default is each.empty else _default(each.default)
        if not each.name.startswith("_"):
            yield start.get(each.kind, f"{place}:") + each.name + default


def _flags(command):
    for place, each in enumerate(command.params):
        default = "" if each.required else _default(each.default)
        for flag in (*each.opts, *each.secondary_opts):
            name = flag if flag.startswith("-") else f"{place}:{flag.lower()}"
            yield name + "..." * bool(each.multiple) + default


def _default(value):
    shown = repr(value)
    return f"={shown}" if len(shown) < 50 and " " not in shown and "<" not in shown else "=?"
