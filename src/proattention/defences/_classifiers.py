"""A text pipeline's model as a defence that makes views needs it: its labels, rule and length."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._models.batching import Batcher
from .._models.text import TextClassifier
from .._support.files import Record
from .._support.pretrained import token_limit
from ..attacks.text._words import Texts
from ._target import Outputs

VIEW_PADDING = 1.5  # views are short, so few batches matter more than little padding
_LENGTH_KEYWORDS = {"truncation", "max_length", "padding"}

_most_padding: "WeakKeyDictionary[Any, float]" = WeakKeyDictionary()  # that each model bears


def names_of(model: Any) -> list[str]:
    from .._data.label_map import class_names  # which `import proattention` skips

    return class_names(model.config.id2label)


def outputs_of(pipeline: Any, after: Record) -> Outputs | None:
    """The rule is the one by which the pipeline makes scores. A regression model has none."""
    config = pipeline.model.config
    if config.problem_type == "regression":
        return None
    names = names_of(pipeline.model)
    function = after.get("function_to_apply") or getattr(config, "function_to_apply", None)
    function = str(getattr(function, "value", function)).lower()
    is_declared = config.problem_type == "multi_label_classification" and function != "softmax"
    apart = len(names) == 1 or function == "sigmoid" or is_declared
    return Outputs(names, [0.0] * len(names) if apart else None)


def is_stock(pipeline: Any, before: Record) -> bool:
    """Whether the pipeline only tokenises a text and calls the model."""
    from transformers import TextClassificationPipeline

    is_patched = vars(pipeline).keys() & {"preprocess", "forward", "_forward"}
    is_plain = type(pipeline) is TextClassificationPipeline and not is_patched
    return is_plain and before.keys() <= _LENGTH_KEYWORDS


def classifier_of(pipeline: Any, max_length: int | None) -> TextClassifier:
    """It truncates, and batches by length whatever the call's batch size."""
    model, tokenizer = pipeline.model, pipeline.tokenizer
    batcher, groups = Batcher(None, model.device), [[i] for i in range(model.config.num_labels)]
    batcher.most_padding = max(batcher.most_padding, VIEW_PADDING)
    length = max_length and min(max_length, token_limit(model, tokenizer))
    found = TextClassifier(model, tokenizer, groups, batcher, length)
    if model not in _most_padding:
        found.avoid_harmful_padding()
        _most_padding[model] = batcher.most_padding
    batcher.most_padding = _most_padding[model]
    return found


def by_form(run: TextClassifier, inputs: Sequence[Texts]) -> np.ndarray:
    """A pipeline's batch may mix single texts and pairs, and a tokenizer's may not."""
    order = sorted(range(len(inputs)), key=lambda place: len(inputs[place]))
    groups = groupby((inputs[place] for place in order), len)
    return np.concatenate([run(list(alike)) for _, alike in groups])[np.argsort(order)]


def encodable(texts: Texts) -> Texts:
    """Half a surrogate pair, which JSON can carry, would let added text stop the tokenizer."""
    return tuple(text.encode(errors="replace").decode() for text in texts)


def truncation_of(run: Any) -> Callable[[Texts], bool]:
    return partial(_is_cut, run)


def _is_cut(run: Any, texts: Texts) -> bool:
    return run.fit(texts)[1]
