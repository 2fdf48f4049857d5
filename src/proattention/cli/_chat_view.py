"""Two growing replies: side by side in a wide terminal, and otherwise one after the other."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from .._reports.records import PLAIN, ROBUST
from .._support.printing import plain_text

Show = Callable[[str, str], None]  # is given a side and its whole reply so far

LEAST_WIDTH = 60  # for two columns
INDENT = "  "  # so that no line of a reply can pass for a heading
_STYLES = {PLAIN: "bold", ROBUST: "bold blue"}
# The rule between the columns, and room for the ^C that a terminal echoes: a wrap spoils redrawing.
_SPARE_COLUMNS = 5
_SPARE_LINES = 4


def showing_replies(console: Console) -> AbstractContextManager[Show]:
    redraws = console.is_terminal and not console.is_dumb_terminal
    return _side_by_side(console) if redraws and console.width >= LEAST_WIDTH else _stacked(console)


def indented(text: str) -> str:
    return text.expandtabs(4).replace("\n", f"\n{INDENT}")


@contextmanager
def _side_by_side(console: Console) -> Iterator[Show]:
    replies = dict.fromkeys(_STYLES, "")

    def latest() -> Table:  # lines that have scrolled away cannot be redrawn
        return _columns(console, replies, max(console.height - _SPARE_LINES, 1))

    def show(side: str, reply: str) -> None:
        replies[side] = reply
        live.refresh()

    live = Live(console=console, get_renderable=latest, transient=True, auto_refresh=False)
    try:
        with live:
            yield show
    finally:
        if any(replies.values()):
            console.print(_columns(console, replies))


def _columns(console: Console, replies: Mapping[str, str], last_lines: int = 0) -> Table:
    width = max((console.width - _SPARE_COLUMNS) // 2, 1)
    table = Table(box=box.MINIMAL, show_edge=False, pad_edge=False)
    cells = []
    for side, reply in replies.items():
        table.add_column(side, header_style=_STYLES[side], width=width, overflow="fold")
        lines = plain_text(reply.expandtabs(4)).wrap(console, width, overflow="fold")
        cells.append(Text("\n").join(lines[-last_lines:]))
    table.add_row(*cells)
    return table


@contextmanager
def _stacked(console: Console) -> Iterator[Show]:
    shown: dict[str, str] = {}

    def show(side: str, reply: str) -> None:
        if side not in shown:
            console.print("\n" * bool(shown), Text(f"{side}:", _STYLES[side]), sep="")
            shown[side] = ""
        text = INDENT + indented(reply)
        if len(text) > len(shown[side]):
            console.print(plain_text(text[len(shown[side]) :]), end="", soft_wrap=True)
            shown[side] = text

    try:
        yield show
    finally:
        if shown:
            console.print()
