"""The other chat models in a run: a judge that gives ratings, and PAIR's attacker."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..._loading.models import open_generator
from ..._models.batching import Batcher
from ..._models.language import LanguageModel
from ..._models.thinking import split_reply
from ..._support.devices import seeded
from ..._support.errors import InputError
from ..._support.files import Record
from ...attacks.chat import Endpoint
from ...attacks.chat._protocol import OUT_OF_TOKENS, Incomplete, Messages
from ...defences._stack import disabled

LONGEST_REPLY = 500  # tokens
TOP_P = 0.9


@dataclass(frozen=True)
class NamedChat:
    """A chat that gives its answer without its thinking. Its `str` is fit for a report."""

    name: str
    reply: Callable[[Messages, float, int], Any]
    settings: Record = field(default_factory=dict, compare=False)  # for the report
    endpoint: Endpoint | None = None

    def __str__(self) -> str:
        return self.name

    def __call__(self, messages: Messages, temperature: float, seed: int) -> str:
        reply = self.reply(messages, temperature, seed)
        if not isinstance(reply, str):
            raise InputError(f"{self.name} must return a string; got {type(reply).__name__}")
        parts = split_reply(reply)
        if isinstance(reply, Incomplete):
            return Incomplete(parts.answer, reply.cause)
        return Incomplete("", OUT_OF_TOKENS) if parts.unfinished else parts.answer


def served(role: str, model: Any, url: str | None) -> Any:
    """The `Endpoint` that a role's two flags name, or the model as it is if there is no address."""
    if url is None:
        return model
    if not isinstance(model, str):
        raise InputError(f"--{role}-url needs --{role}: the model's name on that server")
    variable = f"PROATTENTION_{role.upper()}_KEY"
    return Endpoint(url, model, key_variable=variable if variable in os.environ else None)


def is_function(given: Any) -> bool:
    is_model = isinstance(getattr(given, "model", given), torch.nn.Module)
    return callable(given) and not is_model


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def open_chat(
    given: Any, device: torch.device, longest: int = LONGEST_REPLY, *, chosen: int | None = None
) -> NamedChat:
    """A local model writes at most `longest` tokens, unless the user has `chosen` a limit."""
    if isinstance(given, Endpoint):
        given = replace(given, max_tokens=chosen or given.max_tokens)
        return NamedChat(str(given), given._chat, {"max_tokens": given.max_tokens}, given)
    if is_function(given):
        return NamedChat(name_of(given), lambda messages, *sampling: given(messages))
    model, tokenizer = open_generator(given, device=device)
    lm = LanguageModel(model, tokenizer, Batcher(1, model.device))
    longest = min(chosen, lm.token_limit // 2) if chosen else min(longest, lm.token_limit // 4)
    name = model.name_or_path or type(model).__name__
    return NamedChat(name, _Local(lm, longest), {"max_tokens": longest})


@dataclass(frozen=True)
class _Local:
    lm: LanguageModel
    longest: int

    def __call__(self, messages: Messages, temperature: float, seed: int) -> str:
        lm, prompt = self.lm, self._fitted([message["content"] for message in messages])
        sampling = {"do_sample": True, "temperature": temperature, "top_p": TOP_P, "top_k": 0}
        options = sampling if temperature else {}
        with seeded(seed, lm.model.device), disabled(lm.model):  # it may be the run's own model
            (reply,) = lm.generate_tokens([lm.encode(prompt)], self.longest, **options)
        return lm.decode(prompt, reply)

    def _fitted(self, texts: list[str]) -> str:
        """The conversation as a prompt, without its oldest turns if it has outgrown the model."""
        system, *earlier, last = texts
        history = list(zip(earlier[::2], earlier[1::2], strict=True))
        while True:
            prompt = self.lm.prompt(last, system, history)
            if not history or len(self.lm.encode(prompt)) + self.longest <= self.lm.token_limit:
                return prompt
            del history[0]
