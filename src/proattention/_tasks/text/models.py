"""The text models that a run compares, each opened as the run's head needs it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from ..._loading.text_models import (
    SERVING,
    OpenedModel,
    is_url,
    open_text_model,
)
from ..._models.batching import Batcher
from ..._models.black_boxes import FunctionModel, OnnxModel
from ..._models.modules import device_of, is_sentence_model
from ..._models.text import LOGITS
from ..._models.tokens import TokenModel, vocabulary_digest
from ..._reports.findings import Finding
from ..._runs.baselines import Baseline
from ..._runs.comparison import OTHER_MODEL, ComparedModel, Comparison
from ..._runs.options import flag_of
from ..._runs.request import Request
from ..._support.checks import listed
from ..._support.errors import InputError
from ..._support.files import Record
from ..._support.kinds import ANSWERING, TEXT
from ..._support.pretrained import token_limit
from ...attacks.text._words import Texts
from ...defences._consensus.defence import ONE_THRESHOLD, Consensus
from ...defences._protocol import reads_all, wrappers_in
from ...defences._repair.defence import Repair, repair_for
from ...defences._shielding import SampleShielding
from ...defences._target import Target
from .heads.base import HeadData
from .heads.choice import HeadChoice
from .heads.classes import OneClass
from .heads.facts import ModelFacts
from .targets import WholeTexts, described, outputs_of


class TextModels:
    def __init__(
        self, request: Request, held: ExitStack, data: HeadData, baselines: Mapping[str, Baseline]
    ) -> None:
        self.request, option = request, request.options.get
        model, tokenizer = opened = self._open(request.model, option("tokenizer"))
        self.choice = HeadChoice(data, opened, data.options.get("task"), request.batch_size)
        self.head = head = self.choice.head
        self.comparison = comparison = Comparison(
            request, held, TEXT, model, baselines, self._open,
            default=lambda: repair_for(model, tokenizer) if self._has_host else Repair(soft=False),
        )  # fmt: skip
        self._check(comparison)
        batcher = Batcher(request.batch_size, device_of(model))
        self.batch_size = batcher.batch_size
        self.own = own = head.runner(self.choice.facts, batcher, option("max_length"))
        self.cuts = not any(reads_all(each.stack) for each in comparison.models.values())
        self._cutter = own.run  # the model whose length decides how much of a text is attacked
        self._outputs = {id(model): outputs_of(head, self.choice.facts, own.outputs)}

    def input(self, index: int) -> tuple[Texts, bool]:
        """What is attacked of an example, and whether it is longer than the model reads."""
        return self.head.input(index, self._cutter if self.cuts else WholeTexts(self._cutter))

    def targets(self, index: int) -> dict[str, Target]:
        """Each model is tried on this example."""
        run_of, tokenizer = partial(self._run_of, index), self.choice.facts.tokenizer
        found = self.comparison.targets(run_of, self.head.width, tokenizer)
        return {name: described(x, self._outputs[id(x.model)]) for name, x in found.items()}

    def lengths(self) -> list[int | None]:
        others = (x for x in self.comparison.models.values() if x.kind == OTHER_MODEL)
        return [self.own.run.max_length, *map(self._length_of, others)]

    def about_deploying(self) -> list[Finding]:
        repairs = (each for each in self.comparison.stack if isinstance(each, Repair))
        codes = ("read_yourself_soft" if each.soft else "read_yourself" for each in repairs)
        return [] if self._has_host else list(map(Finding, codes))

    @property
    def _has_host(self) -> bool:
        """Whether a pipeline or sentence-transformers runs it, through which `robustify` works."""
        model = self.choice.facts.model
        is_known = is_sentence_model(model) or hasattr(model, "main_input_name")
        return is_known and self.head.name != ANSWERING

    def _open(self, model: Any, tokenizer: Any) -> OpenedModel:
        return open_text_model(model, tokenizer, self.request.options)

    def _check(self, comparison: Comparison) -> None:
        """Refuse the defences and options that would do nothing here, or something else."""
        stacks = (wrappers_in(each.stack) for each in comparison.models.values())
        for defence in (defence for stack in stacks for defence in stack):
            votes = isinstance(defence, SampleShielding | Consensus)
            unfit = votes and not isinstance(self.head, OneClass)
            if unfit or not (self.head.width or isinstance(defence, Repair)):
                raise InputError(f"the defence {defence.name} cannot serve {self.head.name}")
            if isinstance(defence, Consensus) and self.head.settings.get("threshold", 0.5) != 0.5:
                raise InputError(f"{defence.name} {ONE_THRESHOLD}; leave out --threshold")
        given = [self.request.model, self.request.against, *listed(self.request.baselines)]
        if (unused := self.request.given(*SERVING)) and not any(map(is_url, given)):
            raise InputError(f"{flag_of(next(iter(unused)))} is for a model behind a URL")
        if "max_length" in self.request.options and isinstance(comparison.model, FunctionModel):
            raise InputError("--max-length needs a tokenizer, and this model is given whole texts")

    def _run_of(self, index: int, compared: ComparedModel) -> Any:
        """It is tried at once, which shows its back end and any layer that is missed."""
        ours = found = self.own.run
        if compared.kind == OTHER_MODEL:
            found = self._other_run(compared)
        elif compared.kind:
            facts = replace(self.choice.facts, model=compared.model)
            found = self.head.runner(facts, ours.batcher, ours.max_length).run
            self._outputs[id(compared.model)] = self._outputs[id(self.choice.facts.model)]
        found([self.input(index)[0]])
        if compared.kind in (None, OTHER_MODEL) and isinstance(found, TokenModel):
            found.avoid_harmful_padding()
        return found

    def _length_of(self, other: ComparedModel) -> int | None:
        if other.reader is None:
            return None
        limit = token_limit(other.model, other.reader)
        return min(self.request.options.get("max_length", limit), limit)

    def _other_run(self, other: ComparedModel) -> Any:
        ours, length = self.own.run, self._length_of(other)
        facts = self.choice.facts_of(OpenedModel(other.model, other.reader))
        batcher = Batcher(ours.batcher.batch_size, device_of(other.model))
        run, outputs, findings = self.head.runner(facts, batcher, length)
        self._outputs[id(other.model)] = outputs_of(self.head, facts, outputs)
        other.identity.update(identity_of(facts), outputs=outputs, max_length=length)
        other.findings.extend(findings)
        reads_more = (length or math.inf) > (ours.max_length or math.inf)
        if self.request.against is not None and reads_more:
            self._cutter = run
        if length and length < (ours.max_length or 0):
            other.findings.append(Finding("reads_fewer_tokens", tokens=length))
        return run


def identity_of(facts: ModelFacts) -> Record:
    """What tells a model apart, besides its weights. A black box has none that can be read."""
    model, found = facts.model, {}
    if facts.tokenizer is not None:
        found["tokenizer"] = vocabulary_digest(facts.tokenizer)
    if isinstance(model, OnnxModel):
        return found | {"file": model.digest()}
    if isinstance(model, FunctionModel):
        code, answers = model.source(), facts.first_answers
        return {"name": model.name_or_path, "code": code, "first answers": answers}
    return found if facts.scale == LOGITS else found | {"scale": facts.scale}
