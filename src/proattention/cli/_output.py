"""What commands print."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console

from .._support.printing import plain_text

if TYPE_CHECKING:  # --help must not wait for torch
    from ..evaluation import Report

GATE_MISSED, INTERRUPTED = 3, 130


def open_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text, in a narrow encoding
    console = Console()
    if not _has_width(console):
        console.width = max(console.width, 120)
    return console


def _has_width(console: Console) -> bool:
    """A log or a pipe has none, and gets each sentence on one line."""
    return console.is_terminal or os.environ.get("COLUMNS", "").isdigit()


def complain(message: str) -> None:
    Console(stderr=True).print(plain_text(message, "red"), soft_wrap=True)


@contextmanager
def escaping_errors() -> Iterator[None]:
    """Typer's own errors repeat an argument as it was typed, with any control codes."""
    try:
        yield
    except Exception as error:  # their base class is click's or Typer's, by its version
        if hasattr(error, "format_message") and (message := vars(error).get("message")):
            vars(error)["message"] = plain_text(message).plain
        raise


@contextmanager
def stoppable(advice: str = "") -> Iterator[None]:
    """Turn Ctrl-C into a message and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        complain(f"Stopped. {advice}".strip())
        raise typer.Exit(INTERRUPTED) from None


def resumable(out: Path | None) -> AbstractContextManager[None]:
    return stoppable("The same command resumes." if out else "Use --out to resume runs.")


def show(*parts: object) -> None:
    console = open_console()
    console.print(*parts, soft_wrap=not _has_width(console))


def show_run(run: Callable[[], "Report"], out: Path | None) -> "Report":
    """Run an evaluation, then print its report and where the files are."""
    with resumable(out):
        report = run()
    show("", report, "")
    show_files(out)
    return report


def show_files(out: Path | None) -> None:
    where = (
        f"Open {out / 'report.html'}. Beside it: report.json, examples.jsonl and examples.csv."
        if out
        else "Nothing was saved. --out DIR keeps a web page, report.json and every example."
    )
    open_console().print(plain_text(where, "dim"), soft_wrap=True)  # a path must not be broken
