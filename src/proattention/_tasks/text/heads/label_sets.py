"""Any number of labels for each text: each label has a score and a threshold of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...._data.label_sets import NO_LABELS, read_label_sets
from ...._models.batching import Batcher
from ...._models.classes import align_outputs
from ...._models.text import Readout
from ...._reports.findings import Finding
from ...._support.kinds import MULTI_LABEL
from ....attacks.text._words import Texts
from ..criteria import Criterion, Decision, numbers_in
from .base import Head, HeadData, Runner, logit, read_thresholds
from .facts import ModelFacts


@dataclass(frozen=True)
class SameLabels(Criterion):
    names: Sequence[str]
    boundaries: Sequence[float]  # logits
    wanted: Sequence[bool]

    def decide(self, texts: Texts, answers: Sequence[Any]) -> Decision:
        above = numbers_in(answers).double() - torch.tensor(self.boundaries, dtype=torch.float64)
        flagged = (above > 0).tolist()
        shown = "+".join(name for name, flag in zip(self.names, flagged, strict=True) if flag)
        margins = torch.where(torch.tensor(self.wanted), above, -above)
        return Decision(margins, shown or NO_LABELS, flagged == list(self.wanted))


class LabelSets(Head):
    name = MULTI_LABEL
    reads = ("threshold",)

    def __init__(self, data: HeadData, facts: ModelFacts) -> None:
        with data.blamed():
            self._sets = sets = read_label_sets(
                data.table, facts.names, data.text_columns, data.label_column, data.label_map
            )
        self.dataset, self._all = sets.dataset, facts.names
        self._judged = [facts.names[index] for index in sets.judged]
        every = read_thresholds(data.options.get("threshold"), facts.names)
        thresholds = [every[index] for index in sets.judged]
        self._boundaries = list(map(logit, thresholds))
        self.labels = sorted({example.label for example in self.dataset.examples})
        self.width = len(self._judged)
        self.settings = {"threshold": dict(zip(self._judged, thresholds, strict=True))}
        shown = [f"{name} {each:g}" for name, each in self.settings["threshold"].items()]
        self.rule = Finding(
            "rule_label_sets",
            thresholds=shown if len(set(thresholds)) > 1 else [f"{thresholds[0]:g}"],
            labels=Finding("all_labels", count=self.width) if self.width == len(facts.names)
            else Finding("some_labels", names=self._judged),
        )  # fmt: skip

    def truth(self, index: int) -> Criterion:
        row, _, label = self.dataset.examples[index]
        wanted = [each in self._sets.by_row[row] for each in self._sets.judged]
        return SameLabels(label, self._judged, self._boundaries, wanted)

    def runner(self, facts: ModelFacts, batcher: Batcher, max_length: int | None) -> Runner:
        groups = [[index] for index in align_outputs(self._judged, facts.names, self._all)]
        readout = Readout(groups, facts.scale_for(apart=True))
        return Runner(facts.classifier(readout, batcher, max_length), groups)
