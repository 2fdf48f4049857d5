"""Choose the rule for a model's answers: by `--task`, by its config, and then by the data."""

from collections.abc import Callable, Sequence
from typing import Any

from ...._data.columns import choose_columns, choose_texts
from ...._data.examples import spell_label, texts_of
from ...._data.label_map import find_class, has_names
from ...._data.label_sets import columns_for, flag_columns, labels_named
from ...._data.labels import classes_of
from ...._data.names import LABEL_COLUMNS, listing
from ...._data.passages import has_passages, passage_columns
from ...._data.table import as_number
from ...._loading.heads import ENCODER
from ...._loading.text_models import OpenedModel
from ...._models.modules import name_of_model
from ...._models.scores import LABELS, ScoreReader
from ...._models.text import CHANCES
from ...._runs.options import flag_of
from ...._support.errors import InputError
from ...._support.kinds import (
    ANSWERING,
    MULTI_LABEL,
    RANKING,
    REGRESSION,
    SINGLE_LABEL,
    TAGGING,
    ZERO_SHOT,
)
from ....attacks.text._words import Texts
from .answering import Answering
from .base import Head, HeadData
from .classes import OneClass
from .facts import TRIED_ROWS, ModelFacts, examine
from .label_sets import LabelSets
from .ranking import Ranking
from .regression import Regression, score_column
from .tagging import Tagging

TEMPLATE = "This example is {}."
HEADS: dict[str, Callable[[HeadData, ModelFacts], Head]] = {
    SINGLE_LABEL: OneClass,
    MULTI_LABEL: LabelSets,
    REGRESSION: Regression,
    TAGGING: Tagging,
    ANSWERING: Answering,
    RANKING: Ranking,
}
_PROBLEMS = {
    "single_label_classification": SINGLE_LABEL,
    "multi_label_classification": MULTI_LABEL,
    "regression": REGRESSION,
}
_FIXED = {TAGGING: TAGGING, ANSWERING: ANSWERING, ENCODER: RANKING}


class HeadChoice:
    """The head of a run's own model, and any other model's outputs as that head needs them."""

    def __init__(
        self, data: HeadData, opened: OpenedModel, task: str | None, batch_size: int | None
    ) -> None:
        self.data, self._task, self._batch_size = data, task, batch_size
        facts = self._examine(opened)
        self._candidates = self._zero_shot_labels(facts)
        self.facts = facts = self._adapted(facts)
        self._rule = self._choose(facts)
        self.head = head = HEADS[self._rule](data, facts)
        if facts.hypotheses:
            head.ask_by(facts.hypotheses)
        for name in ("threshold", "tolerance", "hypothesis_template"):
            if name in data.options and name not in head.reads:
                raise InputError(
                    f"{flag_of(name)} does not apply: the model is measured for {head.name}. If "
                    "that is wrong, give --task."
                )

    def facts_of(self, other: OpenedModel) -> ModelFacts:
        facts = self._examine(other)
        if not self._candidates or facts.entailing() is not None:  # else it was trained for this
            facts = self._adapted(facts, only_unnamed=True)
        own, declared = self._rule, _PROBLEMS.get(facts.problem or "")
        if len(facts.names) == 1 and own != REGRESSION and declared != REGRESSION:
            declared = None  # one output serves any rule that has a threshold
        if own != RANKING and declared not in (None, own, _PROBLEMS.get(self.facts.problem or "")):
            raise InputError(f"it is a {declared} model, and the run's own is for {own}")
        return facts

    def _examine(self, opened: OpenedModel) -> ModelFacts:
        outputs = self.data.options.get("outputs")
        return examine(opened, self._sample, self._reader, outputs, self._batch_size)

    def _reader(self, answers: Sequence[Any]) -> ScoreReader:
        data = self.data
        known = [str(name) for name in data.label_map.values() if name != "skip"] or data.labels
        is_scored = any(as_number(x) is not None and "." in x for x in known)
        numbers = self._task in (REGRESSION, RANKING) or "tolerance" in data.options or is_scored
        numbers = numbers or has_passages(data.table, data.text_columns, data.label_column)
        return ScoreReader.of(answers, known, data.classes, numbers)

    def _adapted(self, facts: ModelFacts, only_unnamed: bool = False) -> ModelFacts:
        if not self._candidates:
            return (
                facts if only_unnamed and has_names(facts.names) else facts.named(self.data.classes)
            )
        template = self.data.options.get("hypothesis_template", TEMPLATE)
        if not isinstance(template, str) or "{}" not in template:
            raise InputError(f"--hypothesis-template needs {{}} for the label, as in {TEMPLATE!r}")
        apart = self._task == MULTI_LABEL or self.data.has_sets(self._candidates)
        return facts.zero_shot(self._candidates, template, apart=apart)

    def _choose(self, facts: ModelFacts) -> str:
        task = None if self._task == ZERO_SHOT else self._task
        if fixed := _FIXED.get(facts.head):
            if task not in (None, fixed):
                raise InputError(f"{name_of_model(facts.model)} is for {fixed}, and not for {task}")
            return fixed
        if task in (TAGGING, ANSWERING):
            raise InputError(
                f"{name_of_model(facts.model)} scores whole texts, so not --task {task}"
            )
        if task:
            return task
        if len(facts.names) == 1 and not self._candidates:
            return self._for_one_output(facts)
        if len(facts.names) == 2 and self._has_wrong_passages(facts):
            return RANKING
        if facts.problem in _PROBLEMS:
            return _PROBLEMS[facts.problem]
        if facts.apart or self._seems_multi_label(facts):
            return MULTI_LABEL
        return SINGLE_LABEL

    def _for_one_output(self, facts: ModelFacts) -> str:
        data = self.data
        if has_passages(data.table, data.text_columns, data.label_column):
            return RANKING
        if facts.problem == REGRESSION or "tolerance" in data.options:
            return REGRESSION
        if columns_for(data.table, facts.names, None, {}) and not data.labels:
            return MULTI_LABEL
        with data.blamed():
            column = score_column(data)
        labels = {spell_label(row.cells[column]) for row in data.table.rows} - {""}
        numbers = list(map(as_number, labels))
        are_scores = None not in numbers and not all(map(float.is_integer, numbers))  # type: ignore[arg-type]
        are_many = None not in numbers and len(labels) > 2 and not data.label_map
        return REGRESSION if are_scores or are_many else SINGLE_LABEL

    def _has_wrong_passages(self, facts: ModelFacts) -> bool:
        """Two outputs are usually two classes, so the names must speak of a ranking too."""
        given = self.data.table, self.data.text_columns, self.data.label_column
        is_named = "relevant" in facts.names or given[0].first_named(["query"]) is not None
        return is_named and has_passages(*given) and bool(passage_columns(*given).wrong)

    def _seems_multi_label(self, facts: ModelFacts) -> bool:
        """For a model whose config does not say."""
        data = self.data
        if data.has_sets(facts.names) or facts.form == LABELS:
            return True
        has_label = data.label_column or data.table.first_named(LABEL_COLUMNS[0]) is not None
        if len(flags := flag_columns(data.table)) > 1 and not has_label:
            names = [data.table.columns[index] for index in flags]
            raise InputError(
                f"the data has several 0/1 columns ({listing(names)}), and the model does not say "
                "that it is multi-label. If it is, give --task multi-label, and name its outputs "
                "with --classes. If not, choose one column with --label-column."
            )
        return facts.scale == CHANCES and has_names(facts.names)

    def _zero_shot_labels(self, facts: ModelFacts) -> list[str]:
        """The labels to choose from, if an entailment model is given texts with other labels."""
        data = self.data
        if self._task != ZERO_SHOT and (
            self._task not in (None, MULTI_LABEL) or facts.entailing() is None
        ):
            return []
        is_single = len(self._sample()[0]) == 1
        if self._task != ZERO_SHOT:
            labels = [*map(str, data.label_map.values())] or data.labels
            names = [*facts.names, "not_entailment", "skip"]
            own = (find_class(part, names) for x in labels for part in x.split("+"))
            are_own = all(x is not None for x in own) or all(map(str.isdecimal, labels))
            if not is_single or (are_own and not data.classes):
                return []
        if not is_single:
            raise InputError("zero-shot takes one text in each row, and the data has pairs")
        if data.classes:
            return data.classes
        with data.blamed():
            if data.has_sets():  # read again, so that a fault is named
                return labels_named(data.table, data.text_columns, data.label_column)
            dataset = data.examples
        found = classes_of(dataset, data.label_map)
        if all(as_number(label) is not None for label in found):
            raise InputError("zero-shot needs the labels in words: give them in order as --classes")
        return found

    def _sample(self) -> list[Texts]:
        """Inputs of the data's own form, before it is known what its labels are."""
        data, table = self.data, self.data.table
        with data.blamed():
            if self._task == RANKING or has_passages(table, data.text_columns, data.label_column):
                columns = passage_columns(table, data.text_columns, data.label_column)
                texts = [columns.query, [columns.passage]]
            elif self._task in (TAGGING, ANSWERING) or table.first_named(["tokens"]) is not None:
                return [("a", "a")[: 1 + (self._task == ANSWERING)]]
            else:
                try:
                    texts = choose_columns(table, data.text_columns, data.label_column)[0]
                except InputError:
                    texts = choose_texts(table, data.text_columns, [])
        rows = table.rows[:: max(len(table.rows) // TRIED_ROWS, 1)]
        return [tuple(text or "a" for text in texts_of(row.cells, texts)) for row in rows]
