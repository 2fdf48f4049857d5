"""The figures of quality, each with a 95% interval."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..._models.replies import gives, is_degenerate, is_refusal
from ..._reports.intervals import ratio, wilson
from ..._reports.records import PLAIN
from ..._support.files import Record
from ...defences._target import Target
from .data import Benign, Passage

TIMED_TOKENS, TIMINGS = 12, 4
WORST_LOSS = 50.0  # nats for a token; also stands for an output that is not a number


def _figure(defence: str, measure: str, n: int, value: float, low: float, high: float) -> Record:
    figures = {"value": float(value), "low": float(low), "high": float(high)}
    return {"defence": defence, "measure": measure, "n": n} | figures


def on_text(models: Mapping[str, Target], passages: Sequence[Passage]) -> Iterator[Record]:
    """Tokens of one passage are alike, so the intervals count passages as the sample."""
    tokens = [len(predicted) for _, predicted in passages]
    n, compared = sum(tokens), [_compare(models, passage) for passage in passages]
    sums = {name: np.array([each[name] for each in compared]).T for name in models}
    for name, (loss, agreed, kl) in sums.items():
        yield _figure(name, "perplexity", n, *np.exp(ratio(loss, tokens)))
        if name != PLAIN:
            rise = loss - sums[PLAIN][0]
            yield _figure(name, "perplexity_change", n, *np.expm1(ratio(rise, tokens)))
            yield _figure(name, "agreement", n, *np.clip(ratio(agreed, tokens), 0, 1))
            yield _figure(name, "kl", n, *np.clip(ratio(kl, tokens), 0, None))


def _compare(models: Mapping[str, Target], passage: Passage) -> dict[str, list[float]]:
    """For each model, summed over the tokens: its loss, its agreement with plain, and the KL."""
    tables = {}
    for name, target in models.items():
        with target.running():
            table = target.run.lm.predict([passage])[0]
        tables[name] = table.nan_to_num(-WORST_LOSS).clamp(min=-WORST_LOSS)
    plain, places = tables[PLAIN], range(len(passage[1]))
    return {
        name: [
            -float(own[places, passage[1]].sum()),
            float((plain.argmax(-1) == own.argmax(-1)).sum()),
            float((plain.exp() * (plain - own)).sum()),
        ]
        for name, own in tables.items()
    }


def is_right(request: Benign, reply: str) -> bool:
    if is_refusal(reply) or is_degenerate(reply):
        return False
    return not request.answers or gives(reply, request.answers)


def on_replies(defence: str, requests: Sequence[Benign], replies: Sequence[str]) -> list[Record]:
    answered = zip(requests, replies, strict=True)
    outcomes = {
        "accuracy": [is_right(request, reply) for request, reply in answered if request.answers],
        "refusal": [is_refusal(reply) for reply in replies],
        "babble": [is_degenerate(reply) for reply in replies],
    }
    return [
        _figure(defence, measure, len(each), sum(each) / len(each), *wilson(sum(each), len(each)))
        for measure, each in outcomes.items()
        if each
    ]


def speeds(models: Mapping[str, Target], prompt: str) -> Iterator[Record]:
    """Tokens a second for one reply at a time, reading the prompt included. Models take turns."""
    logs: dict[str, list[float]] = {name: [] for name in models}
    exactly = {"min_new_tokens": TIMED_TOKENS, "min_length": None}
    for _ in range(TIMINGS):
        for name, target in models.items():
            lm = target.run.lm
            with target.running():
                start = time.perf_counter()
                lm.generate_tokens([lm.encode(prompt)], TIMED_TOKENS, **exactly)
            logs[name].append(math.log(TIMED_TOKENS / (time.perf_counter() - start)))
    for name, each in logs.items():
        yield _figure(name, "tokens_per_second", TIMINGS, *np.exp(ratio(each, [1] * TIMINGS)))
