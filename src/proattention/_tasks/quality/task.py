"""A language model with no data: the examples are the harmless requests."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice

from ..._models.language import Responder
from ..._reports.metrics import Layout, Metrics
from ..._reports.records import ExampleRecord, Outcome, example_record
from ..._reports.summary import Summary, summarise
from ..._runs.baselines import FunctionDefence, read_baselines
from ..._runs.request import Request
from ..._runs.task import Meter, Read, Tick
from ..._support.errors import InputError
from ..._support.kinds import CHAT, TEXT
from ..._support.seeds import sample
from ...attacks._registry import choose_attacks
from ...defences._target import Target
from .check import LanguageTask, is_right
from .data import Benign

_WITHOUT_DATA = {"tokenizer", "system", "max_new_tokens", "quality_text", "quality_requests"}


class QualityTask(LanguageTask):
    name, noun = "quality", "requests"
    identifying = ("task", "defences")

    def __init__(self, request: Request, held: ExitStack) -> None:
        attacked = request.attacks is not None and choose_attacks(TEXT, request.attacks)
        if attacked or request.options.keys() - _WITHOUT_DATA:
            raise InputError(
                "an attack on the instruction, and its flags, need DATA with labelled texts. "
                "Without DATA, quality alone is measured, unless the attack is gcg, pair or replay."
            )
        baselines = read_baselines(request.baselines, CHAT)
        for name, baseline in baselines.items():
            if any(isinstance(defence, FunctionDefence) for defence in baseline.stack):
                raise InputError(f"the {name} baseline gives no replies, so it needs DATA")
        self.open_model(request, held, CHAT, baselines)
        rows, ordinary = len(self.requests), [each.text for each in self.requests[1::2]]
        self.requests = [self.requests[i] for i in sample(rows, request.limit, request.seed)]
        targets = self.open_targets(lambda lm: Responder(lm, self.reply_tokens), ordinary=ordinary)
        self.count = len(self.requests)
        # A random defence draws for a whole batch, so the batch must not depend on the run.
        random = any(target.draw for target in targets.values())
        self.window = 1 if random else self.lm.batcher.batch_size * 2
        data = {"source": f"{self.sources['requests']} requests", "rows": rows}
        self.describe_run(
            [self.requests, int(self.reply_tokens)],
            data=data | {"evaluated": self.count},
            attacks=[],
            shared={"system": self.system},
        )
        self.executor = partial(_reply, {name: self.replying(t) for name, t in targets.items()})

    def case(self, position: int) -> tuple[int, Benign]:
        return position, self.requests[position]

    def summarise(self, read: Read) -> Summary:
        names = list(self.targets)
        replies = {name: [each["clean"][name]["prediction"] for each in read()] for name in names}
        return self.add_quality(summarise(Metrics(Layout((), names, ()), read())), replies)


def _reply(
    targets: Mapping[str, Target], cases: Iterable[tuple[int, Benign]], window: int, meter: Meter,
    tick: Tick,
) -> Iterator[ExampleRecord]:  # fmt: skip
    waiting = iter(cases)
    while batch := list(islice(waiting, window)):
        start, texts = time.perf_counter(), [request.text for _, request in batch]
        with meter.querying(len(targets) * len(batch)):
            replies = {name: target(texts) for name, target in targets.items()}
        meter.seconds += time.perf_counter() - start
        for place, (position, request) in enumerate(batch):
            clean = {
                name: Outcome(prediction=own[place], correct=is_right(request, own[place]))
                for name, own in replies.items()
            }
            label = " or ".join(request.answers) or "any answer"
            yield example_record(position, request.row, [request.text], label, clean)
