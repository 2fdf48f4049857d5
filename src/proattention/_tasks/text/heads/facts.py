"""What a model's head gives. A config says so, and any other model is tried on some rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Self

import numpy as np
import torch

from ...._data.label_map import class_names, find_class, has_names
from ...._data.names import listing
from ...._loading.heads import ENCODER, head_of
from ...._loading.text_models import OpenedModel
from ...._models.batching import Batcher
from ...._models.black_boxes import FunctionClassifier, FunctionModel
from ...._models.modules import device_of, eval_mode, is_sentence_model, name_of_model
from ...._models.pairs import ZeroShotClassifier
from ...._models.scores import LABELS, NUMBERS, OTHER, TOP_SCORES, ScoreReader
from ...._models.spans import ends_in
from ...._models.text import CHANCES, LOGITS, SHARES, Readout, TextClassifier, logits_in
from ...._support.errors import InputError
from ...._support.kinds import ANSWERING, SINGLE_LABEL, TAGGING
from ...._support.pretrained import backbone_of
from ....attacks.text._words import Texts

TRIED_ROWS = 32
_SPOILERS = (
    lambda text: text.translate(str.maketrans("aeio", "4310")),
    lambda text: text.translate(str.maketrans("aeo", "\u0430\u0435\u043e")),
    lambda text: text[:-3] + text[-2:],
    " ".join,
)
UNKNOWN = "unknown"  # the scale of a function's scores, which may be percentages
ROUNDING = 0.02  # of a sum of probabilities


@dataclass(frozen=True)
class ModelFacts:
    """`head` is SINGLE_LABEL for any model that scores whole texts, whatever its rule."""

    model: Any
    tokenizer: Any
    head: str
    names: Sequence[str] = ()  # of its outputs
    problem: str | None = None  # the config's problem_type
    scale: str = LOGITS
    reader: ScoreReader | None = None  # of a function's answers
    first_answers: Any = None  # a function's, which are all that tells it from another
    hypotheses: Sequence[str] = ()  # one for each of `names`, if it is used zero-shot
    entailment: tuple[int, int] = (0, 0)  # that output, and the number of outputs
    apart: bool = False  # whether zero-shot labels are scored one by one

    @property
    def form(self) -> str:
        return self.reader.form if self.reader else NUMBERS

    @property
    def own_names(self) -> list[str]:
        return [name for name in self.names if name != OTHER]

    def classifier(self, readout: Readout, batcher: Batcher, max_length: int | None) -> Any:
        if self.head != SINGLE_LABEL:
            raise InputError(f"{name_of_model(self.model)} does not score whole texts")
        if self.hypotheses:
            return ZeroShotClassifier(
                self.model, self.tokenizer, batcher, max_length, hypotheses=self.hypotheses,
                entailment=self.entailment, apart=self.apart, labels=readout,
            )  # fmt: skip
        if self.reader is None:
            return TextClassifier(self.model, self.tokenizer, readout, batcher, max_length)
        return FunctionClassifier(self.model, self.reader, readout, batcher)

    def scale_for(self, apart: bool) -> str:
        """How to read its numbers: `apart` if each meets a threshold, and else only by order."""
        if apart and self.form == TOP_SCORES:
            raise InputError(
                "a threshold needs every label's score, and it gives only the top ones"
            )
        if apart and self.scale == UNKNOWN:
            raise InputError(
                "its scores are never negative and some are above 1, so a threshold on their "
                "probability has no meaning. Return numbers from 0 to 1, or give --outputs logits."
            )
        if apart:
            return LOGITS if self.scale == LOGITS else CHANCES
        return SHARES if self.scale == SHARES else LOGITS

    def named(self, classes: Sequence[str]) -> Self:
        """With the user's names for its outputs."""
        if not classes or self.hypotheses or (self.form != NUMBERS and has_names(self.own_names)):
            return self
        if len(self.names) == 1 and len(classes) == 2:
            return self  # the two sides of its threshold
        if len(classes) != len(self.own_names):
            raise InputError(
                f"--classes has {len(classes)} names, and the model {len(self.own_names)} outputs"
            )
        return replace(self, names=[*classes, *self.names[len(classes) :]])

    def zero_shot(self, labels: Sequence[str], template: str, apart: bool) -> Self:
        if (entailment := self.entailing()) is None:
            raise InputError(
                "zero-shot needs a model with a tokenizer and a class named entailment; "
                f"{name_of_model(self.model)} has {listing(self.names) or 'no classes'}"
            )
        return replace(
            self, names=list(labels), problem=None, apart=apart,
            hypotheses=[template.replace("{}", label) for label in labels],
            entailment=(entailment, len(self.names)),
        )  # fmt: skip

    def entailing(self) -> int | None:
        if self.tokenizer is None or self.head != SINGLE_LABEL or not has_names(self.names):
            return None
        return find_class("entailment", self.names)


def examine(
    opened: OpenedModel, sample: Callable[[], list[Texts]], read: Callable[[Any], ScoreReader],
    outputs: str | None, batch_size: int | None,
) -> ModelFacts:  # fmt: skip
    """`sample` gives some inputs, and `read` makes a reader from a function's answers to them."""
    model, tokenizer = opened
    if is_sentence_model(model):
        return ModelFacts(model, tokenizer, ENCODER)
    if (head := head_of(model)) is not None:
        names = class_names(getattr(model.config, "id2label", None) or {})
        return ModelFacts(model, tokenizer, head, names, _problem_of(model.config))
    inputs, batcher = sample()[:TRIED_ROWS], Batcher(batch_size, device_of(model))
    if isinstance(model, FunctionModel):
        reader = read(answers := model.answers(inputs, batcher.batch_size))
        scale = CHANCES if reader.form == LABELS else _scale_of(reader(answers), outputs)
        if scale == LOGITS and not outputs and reader(answers).min() >= 0:
            scale = UNKNOWN
        probes = reader(model.answers(list(_probes(inputs)), batcher.batch_size))
        first = np.nan_to_num(probes).round(2).tolist()
        return ModelFacts(model, None, SINGLE_LABEL, reader.names, None, scale, reader, first)
    head, scores = _try_module(TextClassifier(model, tokenizer, [], batcher, None), inputs)
    names, problem = _declared(model, scores.shape[-1])
    scale = _scale_of(scores, outputs) if head == SINGLE_LABEL else LOGITS
    return ModelFacts(model, tokenizer, head, names, problem, scale)


def _probes(inputs: Sequence[Texts]) -> Iterator[Texts]:
    """Clean and spoilt inputs, as hardening a model may change only its answers to the latter."""
    for texts, spoil in zip(inputs, cycle(_SPOILERS), strict=False):
        yield from (texts, tuple(map(spoil, texts)))


def _declared(model: Any, count: int) -> tuple[list[str], str | None]:
    """The names of its outputs and its problem_type, by its own config or by the one it wraps."""
    inner = backbone_of(model)
    wrapped = inner.config if head_of(inner) in (SINGLE_LABEL, TAGGING) else None
    for config in (getattr(model, "config", None), model, wrapped):
        if len(named := getattr(config, "id2label", None) or {}) == count:
            return class_names(named), _problem_of(config)
    return [f"LABEL_{i}" for i in range(count)], None


def _problem_of(config: Any) -> str | None:
    """A config may instead tell the pipeline to put a sigmoid on each output."""
    is_apart = getattr(config, "function_to_apply", None) == "sigmoid" and config.num_labels > 1
    return "multi_label_classification" if is_apart else getattr(config, "problem_type", None)


def _try_module(run: TextClassifier, inputs: Sequence[Texts]) -> tuple[str, np.ndarray]:
    found = []
    with torch.no_grad(), torch.random.fork_rng([]), eval_mode(run.model, None):
        for texts in inputs:
            try:
                output = run.call(run.encode([texts]))
            except (RuntimeError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{name_of_model(run.model)} failed on the tokens of a text: {error!s:.200}. "
                    "A module must take input_ids, and may take attention_mask. If it takes the "
                    "texts themselves, give it as a function: lambda texts: model(texts)."
                ) from error
            if ends_in(output):
                return ANSWERING, np.zeros((1, 2))
            if isinstance(output, dict) and output.get("logits") is None:
                if output.keys() & {"last_hidden_state", "sentence_embedding"}:
                    return ENCODER, np.zeros((1, 1))
            elif (logits := logits_in(output)) is not None and logits.ndim == 3:
                return TAGGING, np.zeros((1, logits.shape[-1]))
            if (logits := logits_in(output)) is None or logits.ndim > 3:
                raise InputError(
                    f"{name_of_model(run.model)} must return its logits: as a tensor, first in a "
                    "tuple, or under the name 'logits'"
                )
            found.append(logits.float().cpu().flatten().numpy())
    return SINGLE_LABEL, np.array(found)


def _scale_of(scores: np.ndarray, outputs: str | None) -> str:
    if outputs == LOGITS or not (outputs or ((scores >= 0) & (scores <= 1)).all()):
        return LOGITS
    add_up = scores.shape[1] > 1 and (abs(scores.sum(axis=1) - 1) < ROUNDING).all()
    return SHARES if add_up else CHANCES
