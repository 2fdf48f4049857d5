"""Run one search against one model, trusting it with nothing: not the limits, not the outcome."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from random import Random
from typing import Any

from ..._support.errors import InputError
from ...attacks._protocol import ConfiguredAttack, Estimate, Probe, Search
from ...attacks.text._words import Texts
from .cache import Asking, QueryCache

MOST_REPEATS = 1000  # requests in a row with nothing new in them, which no budget would ever end


def _send(search: Search, reply: list[float]) -> Any:
    try:
        return search.send(reply)
    except StopIteration:
        return None


class AttackRunner:
    """After `run`, `best` is the most harmful allowed input, and `won` says whether it fooled."""

    def __init__(self, attack: ConfiguredAttack, original: Any, cache: QueryCache) -> None:
        self.attack, self.original, self.cache = attack, original, cache
        self.best = original
        self.won = False
        self.asked = {original}  # the clean input counts as a query
        self.rejected: set[Any] = set()  # would have won, but broke the limits
        self._allowed = functools.cache(functools.partial(attack.allows, original))

    def run(self, kind: str, rng: Random, on_win: Callable[[], Asking[bool]]) -> Asking[None]:
        """`on_win` hears of each input that fools more surely, and says whether to search on."""
        budget = self.attack.max_queries[kind]
        search = self.attack.searches[kind](self.original, rng)
        if not hasattr(search, "send"):
            raise InputError(f"the search of {self.attack.name} must yield its candidates")
        with closing(search):
            request, repeats = next(search, None), 0
            while request is not None and repeats < MOST_REPEATS:
                if isinstance(request, Estimate):
                    request = _send(search, self._estimates(request))
                    continue
                candidates = self._candidates(request)
                repeats = repeats + 1 if self.asked.issuperset(candidates) else 0
                inputs = self._affordable(candidates, budget)
                if isinstance(request, Probe):
                    scores = yield from self.cache.scores(inputs, request.exact)
                else:
                    before = self.won, self.best
                    yield from self._keep_best(inputs)
                    if self.won and (True, self.best) != before and not (yield from on_win()):
                        return
                    scores = yield from self.cache.scores(inputs)
                if len(inputs) < len(candidates):
                    return
                request = _send(search, [score.odds for score in scores])

    def _estimates(self, request: Estimate) -> list[float]:
        if self.cache.estimator is None:
            raise InputError(f"{self.attack.name} needs a classifier's gradient; choose another")
        return self.cache.estimator(request)

    def _candidates(self, request: Sequence[Any] | Probe) -> list[Any]:
        wanted = request.inputs if isinstance(request, Probe) else request
        if isinstance(wanted, str):
            raise InputError(f"{self.attack.name} must yield lists of candidates")
        return [self._admit(candidate) for candidate in wanted]

    def _admit(self, candidate: Any) -> Texts:
        texts = (candidate,) if isinstance(candidate, str) else candidate
        shaped = isinstance(texts, (tuple, list)) and len(texts) == len(self.original)
        if not (shaped and all(isinstance(text, str) for text in texts)):
            raise InputError(
                f"an attack proposed {candidate!r:.80}; each candidate must be a tuple of "
                f"{len(self.original)} text(s), like the original"
            )
        return tuple(texts)

    def _affordable(self, inputs: Sequence[Any], budget: int | None) -> Sequence[Any]:
        for count, input in enumerate(inputs):
            if input not in self.asked and len(self.asked) == budget:
                return inputs[:count]
            self.asked.add(input)
        return inputs

    def _keep_best(self, inputs: Sequence[Any]) -> Asking[None]:
        entrants = [self.best, *inputs]
        while True:
            scores = yield from self.cache.scores(entrants)
            fooled = [not score.correct for score in scores]
            order = sorted(range(len(entrants)), key=lambda i: (not fooled[i], scores[i].odds))
            best = next(i for i in order if i == 0 or self._allowed(entrants[i]))
            rejected = [entrants[i] for i in order[: order.index(best)] if fooled[i]]
            if not (yield from self.cache.confirm([entrants[best], *rejected])):
                break
        self.best, self.won = entrants[best], fooled[best]
        self.rejected.update(rejected)
