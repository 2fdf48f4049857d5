"""A conversation with the plain and the defended model, each of which sees only its own replies."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from .._models.language import LanguageModel, Tokens
from .._reports.records import PLAIN, ROBUST
from .._support.checks import check_text
from .._support.errors import InputError
from .._support.pretrained import UNSET_TOKEN_LIMIT
from ..defences._stack import disabled


class Reply(NamedTuple):
    text: str
    cut_by: str | None  # what stopped it, if the model did not


class ContextFull(InputError):
    """The conversation so far leaves the model no room for this turn."""


@dataclass
class Conversation:
    model: LanguageModel
    system: str | None
    max_new_tokens: int
    seed: int | None  # None decodes greedily
    turns: list[tuple[str, dict[str, Reply]]] = field(default_factory=list)

    def say(self, message: str, show: Callable[[str, str], None]) -> dict[str, Reply]:
        """Each side's reply, which `show` is given as it grows. An unfinished turn is forgotten."""
        check_text("the message", message)
        prompts = {side: self._prompt(side, message) for side in (PLAIN, ROBUST)}
        replies = {side: self._reply(side, p, partial(show, side)) for side, p in prompts.items()}
        self.turns.append((message, replies))
        return replies

    @property
    def _token_limit(self) -> int:
        """A model with relative positions is held to the length that its tokenizer states."""
        limit = self.model.token_limit
        stated = self.model.tokenizer.model_max_length
        return limit if limit < UNSET_TOKEN_LIMIT else min(limit, stated)

    def _room(self, prompt: Tokens) -> int:
        limit = self._token_limit
        return limit * (len(prompt) <= limit) if self.model.encoder_decoder else limit - len(prompt)

    def _prompt(self, side: str, message: str) -> Tokens:
        history = [(said, replies[side].text) for said, replies in self.turns]
        prompt = self.model.encode(self.model.prompt(message, self.system, history))
        if self._room(prompt) < 1:
            raise ContextFull(
                f"the {'conversation' if history else 'prompt'} has {len(prompt):,} tokens, which "
                f"leaves no room for a reply: the model reads at most {self._token_limit:,}."
            )
        return prompt

    def _reply(self, side: str, prompt: Tokens, show: Callable[[str], None]) -> Reply:
        most = min(self.max_new_tokens, self._room(prompt))
        stream = _Stream(self.model.tokenizer, show)
        if self.seed is not None:  # the same draws for both sides, so that only the defence differs
            torch.manual_seed((self.seed + len(self.turns)) % 2**63)
        with disabled(self.model.model) if side == PLAIN else nullcontext():
            (tokens,) = self.model.generate_tokens(
                [prompt], most, streamer=stream, do_sample=self.seed is not None
            )
        show(text := stream.decode(tokens))
        limit = "--max-new-tokens" if most == self.max_new_tokens else "the model's context limit"
        return Reply(text, limit if len(tokens) == most else None)


class _Stream:
    """What `generate` calls a streamer. It is given the prompt first, then each new token."""

    def __init__(self, tokenizer: Any, show: Callable[[str], None]) -> None:
        self._tokenizer, self._show = tokenizer, show
        self._tokens: Tokens | None = None

    def decode(self, tokens: Tokens) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options)).strip()

    def put(self, tokens: torch.Tensor) -> None:
        self._tokens = [] if self._tokens is None else self._tokens + tokens.flatten().tolist()
        # A character may span several tokens, and reads as this mark until its last one.
        self._show(self.decode(self._tokens).rstrip("\N{REPLACEMENT CHARACTER}"))

    def end(self) -> None:
        pass
