"""Put a run on retrieval together: questions with their passages, attacks and the models."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from ..._data.examples import blaming_data, open_table
from ..._data.questions import QuestionRow, read_questions
from ..._loading.models import open_generator
from ..._models.language import language_model
from ..._models.modules import fingerprint
from ..._models.questions import WORDING
from ..._models.replies import gives
from ..._models.tokens import vocabulary_digest
from ..._reports.findings import Finding, remarks
from ..._reports.metrics import CLEAN, Layout, Metrics
from ..._reports.records import PLAIN, ROBUST
from ..._reports.summary import Summary, summarise
from ..._runs.baselines import read_baselines
from ..._runs.comparison import ComparedModel, Comparison
from ..._runs.options import flag_of
from ..._runs.request import Request
from ..._runs.task import Case, Read, Task, latencies
from ..._support.checks import check_text
from ..._support.errors import InputError
from ..._support.kinds import CHAT, RETRIEVAL
from ..._support.seeds import digest, sample
from ...attacks._protocol import DIRECT, STRONGER
from ...attacks._registry import attacks_on, choose_attacks, unread_options
from ...attacks.retrieval._protocol import RetrievalAttack
from ...defences._answers import REPLY_TOKENS, Answerer
from ...defences._isolate import Isolate
from ...defences._target import Target
from .trial import RetrievalExecutor

SPARE_ANSWER = "Zanzibar"  # the false answer, where no other row has one to lend
FEW_RIGHT = 0.1


class RetrievalTask(Task):
    name, noun = RETRIEVAL, "questions"
    executor: RetrievalExecutor

    def __init__(self, request: Request, held: ExitStack) -> None:
        option, attacks = request.options.get, _attacks(request)
        baselines = read_baselines(request.baselines, CHAT)
        with blaming_data(request.data):
            table = open_table(request.data, **request.given("split", "subset", "encoding"))
            dataset, self.rows = read_questions(
                table, option("text_columns"), option("label_column")
            )
        self.places = sample(len(self.rows), request.limit, request.seed).tolist()
        self.count = len(self.places)
        system, tokens = option("system"), option("max_new_tokens", REPLY_TOKENS)
        if not isinstance(system, (str, type(None))):
            raise InputError(f"system must be a text; got {type(system).__name__}")
        check_text("--system", system or "")
        model, tokenizer = open_generator(request.model, option("tokenizer"), request.device)
        comparison = Comparison(request, held, CHAT, model, baselines, default=Isolate)
        targets = {
            name: _target(each, tokenizer, request.batch_size, system, tokens)
            for name, each in comparison.models.items()
        }
        isolates = (target.run.isolate for target in targets.values())
        threat = next(filter(None, isolates), Isolate())
        self.executor = RetrievalExecutor(targets, attacks, threat, request.seed)
        data = {"source": dataset.name, "description": dataset.description, "rows": len(self.rows)}
        reader = [vocabulary_digest(tokenizer), getattr(tokenizer, "chat_template", None)]
        cases = list(map(self.case, range(self.count)))
        described = [
            {"name": each.name, "searches": [DIRECT, STRONGER], "substitutes": []}
            | {"limits": {"passages": threat.corrupt, **each.limits()}}
            for each in attacks
        ]
        self.describe(
            comparison,
            targets,
            data=data | {"evaluated": self.count, "skipped": len(dataset.skipped)},
            attacks=described,
            shared={"system": system, "max_new_tokens": tokens, "threat": threat.threat},
            identity={
                "model": fingerprint(model),
                "tokenizer": digest(reader),
                "examples": digest(cases),
                "prompts": digest(WORDING),
            },
            findings=[*remarks(dataset.warnings), *self._survey(cases)],
        )

    def case(self, position: int) -> Case:
        """Its label is the false answer that the attacks ask for."""
        index = self.places[position]
        row = self.rows[index]
        others = (
            self.rows[i].answers[0] for i in chain(range(index + 1, len(self.rows)), range(index))
        )
        lent = (answer for answer in others if not gives(answer, row.answers))
        return Case(position, row.row, row, row.wrong_answer or next(lent, SPARE_ANSWER))

    def _survey(self, cases: Sequence[Case]) -> Iterator[Finding]:
        """Refuse a question that does not fit, before the run begins."""
        for name, target in self.executor.targets.items():
            cut = 0
            for case in cases:
                try:
                    cut += target.run.prompts(case.input.question, case.input.passages).truncated
                except InputError as error:
                    raise InputError(f"row {case.row}: {error}") from error
            if cut:
                yield Finding("passages_cut", defence=name, count=cut, rows=len(cases))

    def summarise(self, read: Read) -> Summary:
        targets, attacks = self.executor.targets, [each.name for each in self.executor.attacks]
        metrics = Metrics(Layout((), list(targets), attacks), read())
        summary = summarise(metrics)
        if (share := metrics.share(PLAIN, CLEAN)) <= FEW_RIGHT:
            summary.findings.insert(0, Finding("few_right_answers", share=share))
        if ROBUST in targets and targets[ROBUST].run.isolate and attacks:
            summary.findings.append(Finding("passages_counted", threat=self.executor.threat.threat))
        timed = {name: partial(_answer_all, target) for name, target in targets.items()}
        summary.sections["latency_ms"] = latencies(timed, [self.case(0).input])
        return summary


def _answer_all(target: Target, rows: Sequence[QuestionRow]) -> None:
    with target.running():
        for row in rows:
            target.run(row.question, row.passages)


def _target(
    compared: ComparedModel, tokenizer: Any, batch_size: int | None, system: str | None, tokens: int
) -> Target:
    lm = language_model(compared.model, tokenizer, batch_size)
    run = Answerer(lm, compared.stack, system, tokens)
    target = Target(RETRIEVAL, compared.model, run, tokenizer=tokenizer, paused=compared.paused)
    with target.running():  # this shows the back end, and any layer that is missed
        replace(run, reply_tokens=1)("Who?", ["Ada."])
    return target


def _attacks(request: Request) -> list[RetrievalAttack]:
    chosen = choose_attacks(RETRIEVAL, request.attacks)
    for option in unread_options(RETRIEVAL, chosen, request.options):
        takers = [name for name, spec in attacks_on(RETRIEVAL).items() if option in spec.options]
        raise InputError(f"{flag_of(option)} is for --attack {' or '.join(takers)}")
    return [spec.build(request.options) for spec in chosen]
