"""`proattention chat`. The two replies are side by side in a wide terminal, and else stacked."""

import importlib
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from .._loading.models import open_generator
from .._models.language import language_model
from .._reports.names import Names
from .._reports.records import PLAIN, ROBUST
from .._reports.sentences import sentence
from .._runs.comparison import attention_alone, describe_defence
from .._runs.progress import Progress
from .._runs.request import read_request
from .._support.checks import check_text
from .._support.errors import InputError
from .._support.kinds import CHAT
from .._support.printing import plain_text
from ._chat_turns import ContextFull, Conversation, Reply
from ._output import complain, open_console, stoppable

RESET, EXIT = "/reset", "/exit"
MOST_CHARACTERS = 2_000_000  # in one message: tokenising far more would take minutes
NO_TEMPLATE = (
    "This model has no chat template, so it reads the turns as plain text. It may ramble, or "
    "ignore earlier turns."
)
Show = Callable[[str, str], None]  # is given a side and its whole reply so far

LEAST_WIDTH = 60  # for two columns
INDENT = "  "  # so that no line of a reply can pass for a heading
_NAMES = Names()
_STYLES = {PLAIN: "bold", ROBUST: "bold blue"}
# The rule between the columns, and room for the ^C that a terminal echoes: a wrap spoils redrawing.
_SPARE_COLUMNS = 5
_SPARE_LINES = 4


def converse(
    model: str, *, prompt: str | None = None, system: str | None = None, max_new_tokens: int,
    sample: bool, seed: int, penalty: Any = None, steps: int | None = None,
    step_size: float | None = None, layers: Any = None, tokenizer: str | None = None,
    device: str | None = None,
) -> None:  # fmt: skip
    request = read_request(converse, locals())
    check_text("--system", system or "")
    if isinstance(sys.stdin, io.TextIOWrapper):
        with suppress(io.UnsupportedOperation):
            sys.stdin.reconfigure(errors="surrogateescape")  # `check_text` then names the fault
    only = None if prompt is None else _only_message(prompt)
    with stoppable(), ExitStack() as held:
        lm = language_model(*open_generator(model, tokenizer, device))
        attention_alone(request, held, lm.model, CHAT, "chat")
        session = _Session(Conversation(lm, system, max_new_tokens, seed if sample else None))
        if only is not None:
            session.answer(only)
        elif sys.stdin.isatty():
            session.converse()
        else:
            session.replay(_piped_lines())


def _only_message(prompt: str) -> str:
    message = _tidy(sys.stdin.read(MOST_CHARACTERS + 1) if prompt == "-" else prompt)
    if not message:
        raise InputError("the prompt is empty")
    return message


def _tidy(message: str) -> str:
    if len(message) > MOST_CHARACTERS:
        raise InputError(f"a message may have at most {MOST_CHARACTERS:,} characters")
    return message.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def _piped_lines() -> Iterator[str]:
    return iter(lambda: sys.stdin.readline(MOST_CHARACTERS + 1), "")


def _typed_lines(console: Console) -> Iterator[str]:
    with suppress(ImportError):
        importlib.import_module("readline")  # gives `input` editing and a history
    while True:
        try:
            if not console.is_terminal:  # the prompt must be seen, and stay out of the transcript
                typer.echo("> ", nl=False, err=True)
            yield input("> " if console.is_terminal else "")
        except EOFError:
            typer.echo(err=True)
            return
        except KeyboardInterrupt:
            typer.echo(err=True)
            raise


class _Session:
    """Replies go to standard output, and notes about them to standard error."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation, self.console = conversation, open_console()
        self.note, self._warned = Progress(shown=True).say, set[str]()
        self.note(f"Defence: {describe_defence(conversation.model.model)[0]['summary']}")
        if not conversation.model.templated:
            self.note(NO_TEMPLATE)
        self._warn_of_missed_layers()

    def converse(self) -> None:
        self.note(f"{RESET} starts afresh. Ctrl-C stops a reply. Ctrl-D or {EXIT} ends the chat.")
        for message in self._messages(_typed_lines(self.console)):
            try:
                self.answer(message, echo=not self.console.is_terminal)
            except KeyboardInterrupt:
                complain("Stopped. Neither side will remember this turn.")
            except InputError as error:
                curable = isinstance(error, ContextFull) and self.conversation.turns
                complain(f"Error: {error}" + (f" Type {RESET} to start afresh." if curable else ""))

    def replay(self, lines: Iterable[str]) -> None:
        answered = [self.answer(message, echo=True) for message in self._messages(lines)]
        if not answered:
            raise InputError("standard input held no message; give one a line, or use --prompt")

    def answer(self, message: str, echo: bool = False) -> dict[str, Reply]:
        if echo:
            self.console.print(plain_text(f"you:\n{INDENT}{indented(message)}"), soft_wrap=True)
        with showing_replies(self.console) as show:
            replies = self.conversation.say(message, show)
        for side, reply in replies.items():
            if reply.cut_by:
                self.note(f"The {_NAMES.column(side)} reply was cut short by {reply.cut_by}.")
        if len({reply.text for reply in replies.values()}) == 1:
            self.note("The two replies are the same.")
        self._warn_of_missed_layers()
        self.console.print()
        return replies

    def _messages(self, lines: Iterable[str]) -> Iterator[str]:
        for message in map(_tidy, lines):
            if message == EXIT:
                return
            if message == RESET:
                self.conversation.turns.clear()
                self.note("Both sides have forgotten the conversation.")
            elif message:
                yield message

    def _warn_of_missed_layers(self) -> None:
        """Some come to light only when the model runs."""
        for warning in map(sentence, describe_defence(self.conversation.model.model)[1]):
            if warning not in self._warned:
                self._warned.add(warning)
                complain(f"Warning: {warning}")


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
        table.add_column(
            _NAMES.column(side), header_style=_STYLES[side], width=width, overflow="fold"
        )
        lines = plain_text(reply.expandtabs(4)).wrap(console, width, overflow="fold")
        cells.append(Text("\n").join(lines[-last_lines:]))
    table.add_row(*cells)
    return table


@contextmanager
def _stacked(console: Console) -> Iterator[Show]:
    shown: dict[str, str] = {}

    def show(side: str, reply: str) -> None:
        if side not in shown:
            # Programs read a piped transcript by its headings, which therefore stay the keys.
            heading = _NAMES.column(side) if console.is_terminal else side
            console.print("\n" * bool(shown), Text(f"{heading}:", _STYLES[side]), sep="")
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
