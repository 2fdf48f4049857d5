"""The command line. Exit status: 0 done, 2 bad input, 3 gate missed, 130 stopped, 1 the rest."""

import errno
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from .._support.errors import InputError
from ._bench import bench
from ._commands import chat, demo, evaluate, explain, reproduce, train, tune
from ._options import NO_VALUE
from ._output import complain, escaping_errors

__all__ = ["main"]


class _Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        return _as_switch(super().get_help_option(ctx))


class _Commands(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        return _as_switch(super().get_help_option(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with escaping_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with escaping_errors():
            return super().invoke(ctx)


def _as_switch(option: Any) -> Any:
    option.metavar = NO_VALUE
    return option


_app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (demo, evaluate, tune, train, chat, explain, reproduce, bench):
    _app.command(cls=_Command)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"proattention {version('proattention')}")
        raise typer.Exit


@_app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_show_version,
            is_eager=True,
            metavar=NO_VALUE,
            help="Show the version.",
        ),
    ] = False,
) -> None:
    """Find out how easily a model is fooled, defend it, and measure whether that helps.

    Examples:
      proattention demo
      proattention evaluate MODEL reviews.csv --limit 200 --out run
      proattention evaluate --help
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    try:
        _app(arguments, prog_name="proattention")
    except InputError as error:
        complain(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            complain(f"Error: {error.strerror}: {error.filename!s:.200}")
            sys.exit(2)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        complain(f"Error: {error.strerror}. Make room; with --out, the same command then resumes.")
        sys.exit(1)
