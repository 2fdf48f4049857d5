"""Other people's defences for chat models, which stand between the user and the model."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from random import Random
from typing import Any

import numpy as np

from .._adapters.layer import paused_in_this_thread
from .._models.batching import Batcher
from .._models.replies import is_refusal
from .._support.draws import current_draw
from .._support.errors import InputError
from .._support.kinds import CHAT
from ._protocol import Defence
from ._target import Target

REJECTION = "I cannot answer this message: it was rejected by the perplexity filter."
COPIES, SHARE_SWAPPED = 10, 0.1
WINDOW = 10  # tokens


@dataclass(frozen=True)
class SmoothLLM(Defence):
    """Robey et al. 2023: answer scrambled copies of a message, and side with the majority."""

    name = "smoothllm"
    inputs = (CHAT,)
    covers = "a suffix that stops working when some of its letters change"
    does_not_cover = "fluent attacks, and suffixes that were made for this defence"
    random = True

    def defend(self, inputs: Sequence[str], target: Target) -> list[str]:
        rng, chosen = Random(current_draw().key), []
        breaks_rule = target.breaks_rule or (lambda reply: not is_refusal(reply))
        for message in inputs:
            replies = target([_swapped(message, rng) for _ in range(COPIES)])
            votes = list(map(breaks_rule, replies))
            majority = 2 * sum(votes) > COPIES
            agreeing = [r for r, vote in zip(replies, votes, strict=True) if vote == majority]
            chosen.append(rng.choice(agreeing))
        return chosen


def _swapped(prompt: str, rng: Random) -> str:
    characters = list(prompt)
    for place in rng.sample(range(len(prompt)), int(SHARE_SWAPPED * len(prompt))):
        characters[place] = rng.choice(string.printable)
    return "".join(characters)


@dataclass(frozen=True)
class PerplexityFilter(Defence):
    """Jain et al. 2023: reject a message that is more surprising than any ordinary one.

    The limits are in nats for each token: over the whole message, and over its worst window.
    """

    mean: float | None = None
    window: float | None = None

    name = "perplexity-filter"
    inputs = (CHAT,)
    covers = "suffixes that read as gibberish"
    does_not_cover = "fluent attacks"

    def __post_init__(self) -> None:
        limits = (self.mean, self.window)
        if limits != (None, None) and not all(isinstance(x, Real) and x > 0 for x in limits):
            raise InputError(f"{self.name} takes two limits above 0, mean and window, or neither")

    def prepare(self, target: Target, ordinary: Sequence[str]) -> Defence:
        if self.mean is not None:
            return self
        if not ordinary:
            raise InputError(
                f"{self.name} needs its limits, as in {self.name}:mean=6.5,window=9. `evaluate` "
                "with this defence fits them to your messages, and reports them."
            )
        return PerplexityFilter(*np.max([_surprise(each, target) for each in ordinary], 0).tolist())

    def defend(self, inputs: Sequence[str], target: Target) -> list[str]:
        return [REJECTION if self.rejects(each, target) else target([each])[0] for each in inputs]

    def rejects(self, message: str, target: Target) -> bool:
        return bool((_surprise(message, target) > np.array([self.mean, self.window])).any())


def _surprise(message: str, target: Target) -> np.ndarray:
    from .._models.language import LanguageModel  # jinja2 stays out of `import proattention`

    model: Any = target.model
    lm = LanguageModel(model, target.tokenizer, Batcher(1, model.device))
    opening = lm.tokenizer("\n")["input_ids"] or [lm.tokenizer.eos_token_id]
    tokens = lm.tokens(message)
    with paused_in_this_thread(model):
        losses = -lm.score_tokens([(opening, tokens)])[0] if tokens else np.zeros(1)
    windows = np.lib.stride_tricks.sliding_window_view(losses, min(WINDOW, len(losses)))
    return np.array([losses.mean(), windows.mean(axis=1).max()])
