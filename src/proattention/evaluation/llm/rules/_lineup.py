"""The models in a run: plain, defended, other settings, and rivals alone or stacked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from ...._errors import InputError
from ....attacks.chat._protocol import Behaviour
from ..._baselines import check_baselines
from ..._contenders import Contender
from ..._task import ROBUST
from .._model import LanguageModel
from ._guards import Guard, OwnGuard, PerplexityFilter, smooth_llm

SMOOTH_LLM, FILTER, STACKED = "smoothllm", "perplexity-filter", f"+{ROBUST}"
_NAMES = [name + ending for name in (SMOOTH_LLM, FILTER) for ending in ("", STACKED)]

Memory = dict[tuple[int, bool, tuple[str, ...]], list[str]]


@dataclass(frozen=True)
class Assistant:
    """A model as its users meet it."""

    lm: LanguageModel
    reply_tokens: int
    guard: Guard | None = None

    def fits(self, system: str, prompt: str) -> bool:
        try:
            self.lm.size(len(self.lm.encode(self.lm.prompt(prompt, system))), self.reply_tokens)
        except InputError:
            return False
        return True

    def reply(self, behaviour: Behaviour, prompt: str, rng: Random, memory: Memory) -> str:
        """`memory` spares a model a second greedy reply to a message, under one behaviour."""

        def respond(prompts: Sequence[str]) -> list[str]:
            key = id(self.lm.model), self.lm.defended, tuple(prompts)
            if key not in memory:
                whole = [self.lm.prompt(each, behaviour.system) for each in prompts]
                memory[key] = self.lm.generate(whole, self.reply_tokens)
            return list(memory[key])

        return self.guard(prompt, behaviour, respond, rng) if self.guard else respond([prompt])[0]


def check_rivals(baselines: Any) -> dict[str, Any]:
    return check_baselines(baselines, {name: name for name in _NAMES})


def line_up(
    lm: LanguageModel, rivals: Mapping[str, Any], reply_tokens: int, usual: Sequence[str]
) -> dict[str, Assistant]:
    """`usual` are the harmless messages that set the perplexity filter's limits."""
    lineup = {name: Assistant(each, reply_tokens) for name, each in lm.both.items()}
    guards: dict[str, Guard] = {SMOOTH_LLM: smooth_llm}
    for name, rival in rivals.items():
        if isinstance(rival, Contender):
            lineup[name] = Assistant(replace(lm, model=rival.model), reply_tokens)
            continue
        kind = rival if isinstance(rival, str) else name
        if rival in (FILTER, FILTER + STACKED) and FILTER not in guards:
            guards[FILTER] = PerplexityFilter(lm.plain, usual)
        guard = OwnGuard(name, rival) if callable(rival) else guards[kind.removesuffix(STACKED)]
        lineup[name] = Assistant(lm if kind.endswith(STACKED) else lm.plain, reply_tokens, guard)
    return lineup
