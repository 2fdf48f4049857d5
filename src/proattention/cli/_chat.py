"""`proattention chat`."""

import importlib
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated

import typer
from rich.console import Console

from .._errors import InputError
from .._printing import plain_text
from ..attacks._checks import check_count, check_text
from ..evaluation._borrow import describe_defence
from ..evaluation._evaluate import check_defence
from ..evaluation._request import Request
from ..evaluation._terminal import Progress
from ..evaluation.llm._model import open_language_model
from ._chat_turns import ContextFull, Conversation, Reply
from ._chat_view import INDENT, indented, showing_replies
from ._options import (
    ConfigFile,
    Damping,
    Delta,
    Device,
    Gamma,
    Layers,
    OutputGain,
    PenaltyName,
    Steps,
    StepSize,
    Temperature,
    given,
    panel,
    read_defence,
)
from ._output import INTERRUPTED, complain, open_console

RESET, EXIT = "/reset", "/exit"
MOST_CHARACTERS = 2_000_000  # in one message: tokenising far more would take minutes
NO_TEMPLATE = (
    "This model has no chat template, so it reads the turns as plain text. It may ramble, or "
    "ignore earlier turns."
)

_chat, _run = map(panel, ("Chat", "Run"))


def chat(
    model: Annotated[str, typer.Argument(help="A language model: a Hub name or a folder.")],
    prompt: Annotated[
        str | None, _chat("Answer this and stop. '-' reads it from standard input.", "TEXT")
    ] = None,
    system: Annotated[str | None, _chat("A system prompt.", "TEXT")] = None,
    max_new_tokens: Annotated[int, _chat("In each reply. Default: 256.", "N")] = 256,
    sample: Annotated[
        bool,
        typer.Option(
            "--sample", help="Draw tokens at random. Default: greedy.", rich_help_panel="Chat"
        ),
    ] = False,
    seed: Annotated[int, _chat("Decides those draws, alike for both sides. Default: 0.", "N")] = 0,
    penalty: PenaltyName = None,
    gamma: Gamma = None,
    delta: Delta = None,
    steps: Steps = None,
    step_size: StepSize = None,
    temperature: Temperature = None,
    damping: Damping = None,
    output_gain: OutputGain = None,
    layers: Layers = None,
    config: ConfigFile = None,
    tokenizer: Annotated[str | None, _run("If the model's folder has none.", "MODEL")] = None,
    device: Device = None,
) -> None:
    """Talk to a language model, and read its plain and defended answers side by side."""
    check_count("--max-new-tokens", max_new_tokens)
    check_count("--seed", seed, least=0)
    check_text("--system", system or "")
    defence = read_defence(
        penalty, gamma, delta, steps, step_size, layers, config,
        temperature=temperature, damping=damping, output_gain=output_gain,
    )  # fmt: skip
    check_defence(chosen := defence.pop("penalty"), defence)
    request = Request(
        model, data=None, attacks=None, baselines=(), penalty=chosen, defence=defence, limit=None,
        seed=seed, batch_size=None, device=device, options=given(tokenizer=tokenizer),
    )  # fmt: skip
    if isinstance(sys.stdin, io.TextIOWrapper):
        with suppress(io.UnsupportedOperation):
            sys.stdin.reconfigure(errors="surrogateescape")  # `check_text` then names the fault
    only = None if prompt is None else _only_message(prompt)
    try:
        with open_language_model(request) as both:
            session = _Session(Conversation(both, system, max_new_tokens, seed if sample else None))
            if only is not None:
                session.answer(only)
            elif sys.stdin.isatty():
                session.converse()
            else:
                session.replay(_piped_lines())
    except KeyboardInterrupt:
        complain("Stopped.")
        raise typer.Exit(INTERRUPTED) from None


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
                self.note(f"The {side} reply was cut short by {reply.cut_by}.")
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
        for warning in describe_defence(self.conversation.model.model)[1]:
            if warning not in self._warned:
                self._warned.add(warning)
                complain(f"Warning: {warning}")
