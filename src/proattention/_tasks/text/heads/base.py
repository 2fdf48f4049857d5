"""What a run needs from a kind of head."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...._data import Dataset, Table
from ...._data.examples import blaming_data, examples_in
from ...._data.label_map import find_class, parse_map
from ...._data.label_sets import has_label_sets, labels_named
from ...._data.names import listing, quote
from ...._data.table import as_number
from ...._models.batching import Batcher
from ...._reports.findings import Finding
from ...._support.checks import check_number
from ...._support.errors import InputError
from ...._support.kinds import ZERO_SHOT
from ....attacks.text._words import Texts
from ..criteria import Criterion
from .facts import ModelFacts

USUAL_THRESHOLD = 0.5


@dataclass(frozen=True)
class HeadData:
    """The user's table, and what they said about it."""

    source: Any
    table: Table
    options: Mapping[str, Any]
    seed: int = 0

    def blamed(self) -> AbstractContextManager[None]:
        return blaming_data(self.source)

    @property
    def text_columns(self) -> Any:
        return self.options.get("text_columns", ())

    @property
    def label_column(self) -> str | None:
        return self.options.get("label_column")

    @property
    def label_map(self) -> Mapping[Any, Any]:
        given = self.options.get("label_map") or {}
        return parse_map(given) if isinstance(given, str) else given

    @property
    def classes(self) -> list[str]:
        given = self.options.get("classes", ())
        names = [str(x).strip() for x in (given.split(",") if isinstance(given, str) else given)]
        if not all(names) or len(set(names)) < len(names):
            raise InputError(
                f"--classes must be different names, such as 'ham,spam'; got {given!r:.80}"
            )
        return names

    def has_sets(self, names: Sequence[str] = ()) -> bool:
        """Whether a row may have several labels, for a model with these outputs."""
        return has_label_sets(self.table, names, self.text_columns, self.label_column)

    @cached_property
    def examples(self) -> Dataset:
        """With one label each. The table's notes are left to the head that reads it."""
        unnoted = replace(self.table, notes=list(self.table.notes))
        return examples_in(unnoted, self.text_columns, self.label_column)

    @cached_property
    def labels(self) -> list[str]:
        """Those that the data names, if it has a column of them."""
        with suppress(InputError):
            if self.has_sets():
                return labels_named(self.table, self.text_columns, self.label_column)
            return sorted({example.label for example in self.examples.examples})[:1000]
        return []


class Runner(NamedTuple):
    """One model as a function from inputs to this head's answers."""

    run: Any
    outputs: Any = None  # how its outputs were matched to the run's, for the run's identity
    findings: Sequence[Finding] = ()


class Head(ABC):
    """Its constructor reads the data, and sets the attributes."""

    name: str
    dataset: Dataset
    rule: Finding  # says when an answer is right
    description = ""  # of how labels were matched
    labels: Sequence[str] = ()  # the classes by which recall is given
    width = 0  # how many numbers an answer has, if that is fixed
    reads: Sequence[str] = ()  # its own options
    settings: Mapping[str, Any] = {}  # their values

    @abstractmethod
    def truth(self, index: int) -> int | Criterion:
        """For one of the data set's examples: its class, or the test of an answer."""

    @abstractmethod
    def runner(self, facts: ModelFacts, batcher: Batcher, max_length: int | None) -> Runner:
        """For the run's own model, or another that it is compared with."""

    def ask_by(self, hypotheses: Sequence[str]) -> None:
        """Judge a zero-shot model by this rule. It has a hypothesis for each label."""
        self.name, self.reads = ZERO_SHOT, (*self.reads, "hypothesis_template")
        self.settings = {**self.settings, "hypotheses": list(hypotheses)}
        self.rule = Finding("rule_zero_shot", example=hypotheses[0], rule=self.rule)

    def originals(self) -> dict[int, Texts]:
        """What is attacked in each row of the data, before any of it is cut."""
        return {example.row: example.texts for example in self.dataset.examples}

    def input(self, index: int, run: Any) -> tuple[Texts, bool]:
        """What is attacked, and whether the model reads less than the whole example."""
        return run.fit(self.dataset.examples[index].texts)


def read_thresholds(given: Any, labels: Sequence[str]) -> list[float]:
    """One for each label, from a number, a mapping, or a text such as "toxic=0.8"."""
    if isinstance(given, str) and "=" in given:
        given = dict(entry.partition("=")[::2] for entry in given.split(","))
    entries = given.items() if isinstance(given, Mapping) else [(name, given) for name in labels]
    found = [USUAL_THRESHOLD] * len(labels)
    for name, value in entries if given is not None else ():
        if (index := find_class(str(name).strip(), labels)) is None:
            raise InputError(
                f"--threshold names {quote(str(name))}, but the labels are {listing(labels)}"
            )
        number = as_number(value.strip()) if isinstance(value, str) else None
        check_number("threshold", value if number is None else number, below=1)
        found[index] = float(value if number is None else number)
    return found


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
