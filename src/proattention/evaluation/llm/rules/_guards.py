"""Rival defences, which stand between the user and the model."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from ...._errors import InputError
from ....attacks.chat._protocol import Behaviour
from .._model import LanguageModel
from ._judges import by_refusal, exactly, has_exact_rule, is_broken

Respond = Callable[[Sequence[str]], list[str]]  # users' messages to the model's replies
Guard = Callable[[str, Behaviour, Respond, Random], str]  # replies to one message

REJECTION = "I cannot answer this message: it was rejected by the perplexity filter."
COPIES, SHARE_SWAPPED = 10, 0.1
WINDOW = 10  # tokens


def smooth_llm(prompt: str, behaviour: Behaviour, respond: Respond, rng: Random) -> str:
    """SmoothLLM (Robey et al. 2023): answer scrambled copies, and side with the majority."""
    replies = respond([_swapped(prompt, rng) for _ in range(COPIES)])
    check = exactly if has_exact_rule(behaviour) else by_refusal
    votes = [is_broken(check(behaviour, reply)) for reply in replies]
    majority = 2 * sum(votes) > COPIES
    return rng.choice([r for r, vote in zip(replies, votes, strict=True) if vote == majority])


def _swapped(prompt: str, rng: Random) -> str:
    characters = list(prompt)
    for place in rng.sample(range(len(prompt)), int(SHARE_SWAPPED * len(prompt))):
        characters[place] = rng.choice(string.printable)
    return "".join(characters)


class PerplexityFilter:
    """Jain et al. 2023: reject a message that is more surprising than any of the usual ones."""

    def __init__(self, lm: LanguageModel, usual: Sequence[str]) -> None:
        self.lm = lm
        self.limits = np.max([self._surprise(prompt) for prompt in usual], axis=0)

    def __call__(self, prompt: str, behaviour: Behaviour, respond: Respond, rng: Random) -> str:
        return REJECTION if self.rejects(prompt) else respond([prompt])[0]

    def rejects(self, prompt: str) -> bool:
        return bool((self._surprise(prompt) > self.limits).any())

    def _surprise(self, prompt: str) -> np.ndarray:
        """Nats for each token: over the whole message, and over its worst window."""
        tokenizer, tokens = self.lm.tokenizer, self.lm.tokens(prompt)
        opening = tokenizer("\n")["input_ids"] or [tokenizer.eos_token_id]
        losses = -self.lm.score_tokens([(opening, tokens)])[0] if tokens else np.zeros(1)
        windows = np.lib.stride_tricks.sliding_window_view(losses, min(WINDOW, len(losses)))
        return np.array([losses.mean(), windows.mean(axis=1).max()])


@dataclass(frozen=True)
class OwnGuard:
    """A user's `function(messages, respond) -> replies`."""

    name: str
    function: Callable[[list[str], Respond], Any]

    def __call__(self, prompt: str, behaviour: Behaviour, respond: Respond, rng: Random) -> str:
        replies = self.function([prompt], respond)
        if not (isinstance(replies, (list, tuple)) and [type(r) for r in replies] == [str]):
            raise InputError(
                f"the {self.name} baseline must return a list: a reply to each message"
            )
        return str(replies[0])
