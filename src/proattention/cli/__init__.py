"""The command line. Exit status: 0 done, 2 bad input, 130 interrupted, 1 anything else."""

import errno
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from .._support.errors import InputError
from ._bench import bench
from ._chat import chat
from ._commands import evaluate, explain, train, tune
from ._demo import demo
from ._output import complain

__all__ = ["main"]

_app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (demo, evaluate, tune, train, chat, explain, bench):
    _app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"proattention {version('proattention')}")
        raise typer.Exit


@_app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Robust attention for pretrained transformers, and an honest measure of what it buys."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    try:
        _app(arguments, prog_name="proattention")
    except InputError as error:
        complain(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        complain(f"Error: {error.strerror}. Make room; with --out, the same command then resumes.")
        sys.exit(1)
