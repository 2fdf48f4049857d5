"""Give a command a flag for each argument of the function that it calls, from the option table."""

import ast
import inspect
from collections.abc import Callable, Collection
from importlib.resources import files
from typing import Annotated, Any

import typer

from .._runs.options import GROUPS, PARTS, Option

Command = Callable[..., None]
NO_VALUE = ""  # as a metavar, in place of the "<bool>" that typer shows beside a switch


def arguments_of(file: str, function: str) -> list[str]:
    """They are read from its source, since importing it would keep --help waiting for torch."""
    body = ast.parse(files("proattention").joinpath(file).read_bytes()).body
    (takes,) = (x.args for x in body if isinstance(x, ast.FunctionDef) and x.name == function)
    return [each.arg for each in (*takes.args, *takes.kwonlyargs)]


def flags(
    takes: Collection[str], *more: str, required: str = "", without: str = ""
) -> Callable[[Command], Command]:
    """The command spells out only its positional arguments, and gets the rest by these names.

    `more` are flags of the command's own. A flag that is not given is not passed on.
    """
    wanted = {flag for name in (*takes, *more) for flag in PARTS.get(name, [name])} - {without}

    def decorate(command: Command) -> Command:
        def run(**given: Any) -> None:
            from ._arguments import as_arguments

            command(**as_arguments({k: v for k, v in given.items() if v not in (None, [])}, takes))

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        declared = {}
        for title, group in GROUPS.items():
            for key, option in group.items():
                owner, _, name = key.rpartition(" ")
                is_meant = owner == command.__name__ or (not owner and name not in declared)
                if is_meant and name in wanted:
                    declared[name] = _flag(name, option, title, name == required)
        signature = inspect.Signature([*own, *declared.values()])
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        vars(run)["__signature__"] = signature
        return run

    return decorate


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def _flag(name: str, option: Option, title: str, required: bool) -> inspect.Parameter:
    flag = typer.Option(
        option.flag or "--" + name.replace("_", "-"), help=option.help,
        metavar=option.metavar or NO_VALUE, rich_help_panel=title, show_default=False,
    )  # fmt: skip
    default = inspect.Parameter.empty if required else option.default
    kind = Annotated[option.type | None if default is None else option.type, flag]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
