"""One model's scores for one example, made independent of how they were batched.

The last digits of a logit depend on the shape of the batch. That could flip a near-tie, after
which a search takes another path. So inputs whose scores nearly tie are scored again, each alone,
which gives the same digits every time. All other scores are too far apart to change places.
"""

from collections.abc import Generator, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._models.precision import BFLOAT16, FLOAT16, INT8
from ..._models.tokens import NEAR_TIE
from ...defences._target import Target
from .criteria import Criterion, Score, read_scores
from .estimates import Estimator, as_read

T = TypeVar("T")
# Log-odds below these may be those of a wrong answer, which rounding has raised.
DOUBT = {BFLOAT16: 0.25, FLOAT16: 0.25, INT8: 1.0}


class Ask(NamedTuple):
    """A request for logits."""

    defence: Hashable
    inputs: Sequence[Any]
    alone: bool = False
    afresh: bool = False  # from a random model: with draws that no search has seen
    further: bool = False  # for one attack's own worst case, once every model has fallen


Asking = Generator[Ask, np.ndarray, T]


class QueryCache:
    """Remembers what it was told, so an input is run once however often it is asked about.

    Given the `target`, it also runs only one of several inputs that are read alike.
    """

    def __init__(
        self, defence: Hashable, label: int | Criterion, afresh: bool = False,
        target: Target | None = None,
    ) -> None:  # fmt: skip
        self.defence, self.label, self.afresh, self.target = defence, label, afresh, target
        self.estimator = Estimator(target, label) if target else None
        self._first: dict[Any, Any] = {}  # for an input, the first one that was read like it
        self._by_reading: dict[Hashable, Any] = {}
        self.further = False
        self._seen: dict[Any, Score] = {}

    def scores(self, inputs: Sequence[Any], exact: bool = False) -> Asking[list[Score]]:
        """Scores whose predictions and order do not depend on batching; if `exact`, nor digits."""
        inputs = self._first_alike(inputs)
        distinct = list(dict.fromkeys(inputs))
        if not exact:
            yield from self._ask([x for x in distinct if x not in self._seen], alone=False)
        unsure = distinct if exact else self._nearly_tied(distinct)
        yield from self._ask([x for x in unsure if not self._is_exact(x)], alone=True)
        return [self._seen[x] for x in inputs]

    def confirm(self, inputs: Sequence[Any]) -> Asking[bool]:
        """Make sure of whether each of these fools the model, and say if any was misjudged."""
        yield from ()
        return False

    def _first_alike(self, inputs: Sequence[Any]) -> list[Any]:
        if self.target and (new := [x for x in inputs if x not in self._first]):
            for input, reading in zip(new, as_read(self.target, self.label, new), strict=True):
                self._first[input] = self._by_reading.setdefault(reading, input)
        return [self._first.get(input, input) for input in inputs]

    def _ask(self, inputs: list[Any], alone: bool) -> Asking[None]:
        if not inputs:
            return
        if not isinstance(truth := self.label, Criterion):
            logits = yield Ask(self.defence, inputs, alone, self.afresh, self.further)
            self._seen.update(zip(inputs, read_scores(logits, truth, alone), strict=True))
            return
        queries = list(dict.fromkeys(query for x in inputs for query in truth.queries(x)))
        found = yield Ask(self.defence, queries, alone, self.afresh, self.further)
        answers = dict(zip(queries, found, strict=True))
        for x in inputs:
            self._seen[x] = truth.score(x, [answers[each] for each in truth.queries(x)], alone)

    def _is_exact(self, input: Any) -> bool:
        return input in self._seen and self._seen[input].exact

    def _nearly_tied(self, inputs: list[Any]) -> Iterable[Any]:
        tied = [x for x in inputs if self._seen[x].close_call]
        for low, high in pairwise(sorted(inputs, key=lambda x: self._seen[x].odds)):
            if self._seen[high].odds - self._seen[low].odds < NEAR_TIE:
                tied += [low, high]
        return dict.fromkeys(tied)


class StandInCache(QueryCache):
    """A stand-in's scores. Where they show a win, or nearly, the model as given has the last word.

    `judge` holds that model's scores. The odds stay the stand-in's, so that they all compare.
    """

    def __init__(self, key: Hashable, target: Target, precision: str, judge: QueryCache) -> None:
        super().__init__(key, judge.label, target=target)
        self.judge, self.doubt = judge, DOUBT.get(precision)
        self._judged: set[Any] = set()

    def scores(self, inputs: Sequence[Any], exact: bool = False) -> Asking[list[Score]]:
        if self.doubt is None:
            return (yield from super().scores(inputs, exact))
        inputs = self._first_alike(inputs)  # rounded digits are not worth a pass of their own
        yield from self._ask([x for x in dict.fromkeys(inputs) if x not in self._seen], alone=False)
        return [self._seen[x] for x in inputs]

    def confirm(self, inputs: Sequence[Any]) -> Asking[bool]:
        pairs = zip(self._first_alike(inputs), inputs, strict=True)
        unsure = {first: x for first, x in pairs if self._is_unsure(first)}
        self._judged.update(unsure)
        self.judge.further, overruled = self.further, False
        scores = yield from self.judge.scores(list(unsure.values()))
        for first, score in zip(unsure, scores, strict=True):
            if score.correct != self._seen[first].correct:
                self._seen[first] = self._seen[first]._replace(correct=score.correct, exact=True)
                overruled = True
        return overruled

    def _is_unsure(self, input: Any) -> bool:
        score = self._seen[input]
        is_near = score.close_call if self.doubt is None else score.odds < self.doubt
        return input not in self._judged and (is_near or not score.correct)
