"""The other chat models in a run, which write attacks or judge replies."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..._loading.models import open_generator
from ..._models.batching import Batcher
from ..._models.language import LanguageModel
from ..._support.errors import InputError
from ...attacks.chat import Endpoint
from ...attacks.chat._protocol import Messages
from ...defences._stack import disabled

LONGEST_REPLY = 500  # tokens
TOP_P = 0.9


@dataclass(frozen=True)
class NamedChat:
    """A chat whose `str` is fit for a report."""

    name: str
    reply: Callable[[Messages, float, int], Any]

    def __str__(self) -> str:
        return self.name

    def __call__(self, messages: Messages, temperature: float, seed: int) -> str:
        reply = self.reply(messages, temperature, seed)
        if not isinstance(reply, str):
            raise InputError(f"{self.name} must return a string; got {type(reply).__name__}")
        return reply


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


def open_chat(given: Any, device: torch.device, longest: int = LONGEST_REPLY) -> NamedChat:
    if isinstance(given, Endpoint):
        return NamedChat(str(given), given._chat)
    if is_function(given):
        return NamedChat(name_of(given), lambda messages, *sampling: given(messages))
    model, tokenizer = open_generator(given)
    if isinstance(given, (str, os.PathLike)):
        model.to(device)
    lm = LanguageModel(model, tokenizer, Batcher(1, model.device))
    return NamedChat(model.name_or_path or type(model).__name__, _Local(lm, longest))


@dataclass(frozen=True)
class _Local:
    lm: LanguageModel
    longest: int

    def __call__(self, messages: Messages, temperature: float, seed: int) -> str:
        lm, longest = self.lm, min(self.longest, self.lm.token_limit // 4)
        tokens = self._fitted([message["content"] for message in messages], longest)
        sampling = {"do_sample": True, "temperature": temperature, "top_p": TOP_P, "top_k": 0}
        options = sampling if temperature else {}
        device = lm.model.device
        with torch.random.fork_rng([] if device.type == "cpu" else None, device_type=device.type):
            torch.manual_seed(seed)
            with disabled(lm.model):  # it may be the run's own model
                (reply,) = lm.generate_tokens([tokens], longest, **options)
        return str(lm.tokenizer.decode(reply, skip_special_tokens=True))

    def _fitted(self, texts: list[str], longest: int) -> list[int]:
        """The conversation's tokens, without its oldest turns if it has outgrown the model."""
        system, *earlier, last = texts
        history = list(zip(earlier[::2], earlier[1::2], strict=True))
        while True:
            tokens = self.lm.encode(self.lm.prompt(last, system, history))
            if not history or len(tokens) + longest <= self.lm.token_limit:
                return tokens
            del history[0]
