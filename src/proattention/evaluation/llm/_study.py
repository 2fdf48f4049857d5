"""A language model as a study: its quality alone, or with attacks on its instruction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from time import perf_counter

from .. import _verdicts
from .._request import Request, sample
from .._tally import Layout, Tally
from .._task import Meter, Read, Record, Study, digest
from ._material import Benign
from ._measures import is_right
from ._model import open_language_model
from ._quality import Quality, describe_model


@contextmanager
def open_study(request: Request) -> Iterator[Study]:
    with open_language_model(request) as lm:
        yield _quality_study(Quality(lm, request), request)


def _quality_study(quality: Quality, request: Request) -> Study:
    """With no data and no attack, the examples are the harmless requests."""
    lm, rows = quality.lm, len(quality.requests)
    quality.requests = [quality.requests[i] for i in sample(rows, request.limit, request.seed)]
    settings, identity, missed = describe_model(lm)
    data = {"source": f"{quality.settings['requests']} requests", "rows": rows}
    shared = {"task": "quality", "system": quality.system, "defences": list(lm.both), "attacks": []}
    settings |= {"data": data | {"evaluated": len(quality.requests)}, "quality": quality.settings}
    return Study(
        count=len(quality.requests),
        case=lambda position: (position, quality.requests[position]),
        work=_Replying(quality),
        window=lm.batcher.batch_size * 2,
        settings=shared | settings | {"limit": request.limit, "seed": request.seed},
        identity=shared | identity | {"examples": digest([quality.requests, quality.reply_tokens])},
        notes=[f"Defence: {settings['defence']['summary']}, on {settings['device']}"],
        warnings=missed,
        summarise=partial(_summarise, quality),
        noun="requests",
    )


@dataclass(frozen=True)
class _Replying:
    quality: Quality

    def __call__(
        self, cases: Iterable[tuple[int, Benign]], window: int, meter: Meter, _: Callable[[], None]
    ) -> Iterator[Record]:
        waiting = iter(cases)
        while batch := list(islice(waiting, window)):
            start, texts = perf_counter(), [request.text for _, request in batch]
            models = self.quality.lm.both
            replies = {name: self.quality.answer(lm, texts) for name, lm in models.items()}
            meter.queries += len(replies) * len(batch)
            meter.seconds += (spent := perf_counter() - start)
            meter.seconds_in_model += spent
            for place, (position, request) in enumerate(batch):
                yield _record(position, request, {n: own[place] for n, own in replies.items()})


def _record(position: int, request: Benign, replies: dict[str, str]) -> Record:
    return {
        "index": position,
        "row": request.row,
        "input": [request.text],
        "label": " or ".join(request.answers) or "any answer",
        "clean": {
            name: {"prediction": reply, "correct": is_right(request, reply)}
            for name, reply in replies.items()
        },
        "attempts": [],
    }


def _summarise(quality: Quality, read: Read) -> Record:
    defences = list(quality.lm.both)
    tally = Tally(Layout("", (), defences, ()), read())
    verdicts = _verdicts.verdicts(tally)
    summary = {
        "headline": _verdicts.headline(verdicts, ()),
        "warnings": _verdicts.warnings(tally, ()),
        "results": tally.results(),
        "verdicts": verdicts,
        "budget_curves": [],
        "latency_ms": {},
    }
    replies: dict[str, Sequence[str]] = {
        name: [record["clean"][name]["prediction"] for record in read()] for name in defences
    }
    return quality.add_to(summary, replies)
