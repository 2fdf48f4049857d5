"""Match the data's labels to the model's classes, and refuse to guess."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._support.errors import InputError
from .examples import Dataset, sum_up
from .label_map import (
    Outputs,
    as_flag,
    class_key,
    class_names,
    find_class,
    has_names,
    parse_map,
    read_map,
    usual_spellings,
)
from .names import listing, quote
from .table import Skipped, as_number

FEW_CLASSES = 20
_GLUE_ORDER = {
    2: ("entailment", "not_entailment"),
    3: ("entailment", "neutral", "contradiction"),
}


@dataclass(frozen=True)
class LabelMatch:
    """The classes to score, and each example's class.

    Class `i` is called `names[i]`, and its probability is the sum over the model's outputs
    `groups[i]`. `targets` has one class for each example of `dataset`, which lacks the rows that
    the map skips and carries the warnings about labels.
    """

    dataset: Dataset
    targets: tuple[int, ...]
    names: tuple[str, ...]
    groups: tuple[tuple[int, ...], ...]
    mapping: dict[str, int]
    description: str


def match_labels(
    dataset: Dataset, id2label: Mapping[int, str], label_map: str | Mapping[Any, Any] | None = None
) -> LabelMatch:
    """Match labels by `label_map`, then by name, then by number.

    `label_map` is a mapping or a string such as "1=World,2=Sports". Its values are the model's
    class names or numbers, several joined by "+", or "skip".
    """
    classes = class_names(id2label)
    if len(classes) < 2:
        raise InputError("The model has a single output, so it is not a classifier of 2 or more.")
    labels = sorted({example.label for example in dataset.examples}, key=label_order)
    entries = parse_map(label_map) if isinstance(label_map, str) else label_map or {}
    given, warnings = read_map(entries, dataset, labels, classes)
    rest = [label for label in labels if label not in given]
    outputs = _by_name(rest, classes)
    if len(outputs) < len(rest):
        # Numbers are trusted only as a whole: a map that moves one class must place them all.
        found = None if any(given.values()) else _by_number(dataset, rest, classes)
        if found is None:
            raise InputError(_explain(dataset, rest, outputs, given, classes))
        outputs, warnings = found[0], warnings + found[1]
    return _assemble(
        dataset, {label: (given | outputs)[label] for label in labels}, classes, warnings
    )


def label_order(label: str) -> tuple[float, str]:
    number = as_number(label)
    return (math.inf if number is None else number, label)


def _by_name(labels: list[str], classes: list[str]) -> Outputs:
    keys = [class_key(name) for name in classes]
    unique = {key: index for index, key in enumerate(keys) if keys.count(key) == 1}
    exact = {name: index for index, name in enumerate(classes) if classes.count(name) == 1}
    is_two_way = len(set(map(class_key, labels))) <= 2
    outputs: Outputs = {}
    for label in labels:
        key = class_key(label)
        if (index := exact.get(label, unique.get(key))) is not None:
            outputs[label] = (index,)
        elif key.startswith("not") and key[3:] in unique and is_two_way:
            outputs[label] = tuple(i for i in range(len(classes)) if i != unique[key[3:]])
        elif key in _GLUE_ORDER[3][1:] and "notentailment" in unique:
            outputs[label] = (unique["notentailment"],)
    return outputs


def _by_number(
    dataset: Dataset, labels: list[str], classes: list[str]
) -> tuple[Outputs, list[str]] | None:
    """Take labels as the model's class numbers, unless something speaks against it."""
    count = len(classes)
    unnamed = not has_names(classes)
    order = [name for _, name in dataset.class_names]
    if unnamed and len(order) == count and set(labels) <= set(order):
        warning = (
            "The model does not name its classes, so they were taken in the data's order: "
            f"{listing(order)}. If it was trained with another order, give --label-map."
        )
        return {label: (order.index(label),) for label in labels}, [warning]
    if not set(labels) <= set(map(str, range(count))):
        return None
    warnings = []
    keys = tuple(map(class_key, classes))
    if "entailment" in keys:
        if keys != tuple(map(class_key, _GLUE_ORDER.get(count, ()))):
            return None
        warnings.append(
            "Entailment data sets number their classes differently. These labels were taken in "
            f"GLUE's order, which is also the model's: {listing(classes)}."
        )
    if not unnamed and any(as_number(name) is not None for name in classes):
        return None
    if not {"0", str(count - 1)} <= set(labels):
        # With this many rows, a missing first or last class means another numbering.
        if len(labels) > 1 and len(dataset.examples) >= 5 * count:
            return None
        warnings.append(
            f"The labels ({listing(labels)}) were taken as class numbers from 0, though they do "
            f"not span the model's {count} classes. If they mean otherwise, give --label-map."
        )
    return {label: (int(label),) for label in labels}, warnings


def _explain(
    dataset: Dataset, labels: list[str], named: Outputs, given: Outputs, classes: list[str]
) -> str:
    """Say which labels have no class, and offer a map to check and paste."""
    unmatched = [label for label in labels if label not in named]
    counts = Counter(example.label for example in dataset.examples)
    numbers = set(map(str, range(len(classes))))
    strays = [label for label in unmatched if label not in numbers]
    is_few = sum(counts[label] for label in strays) <= max(1, len(dataset.examples) // 20)
    known = f"the model's {len(classes)} classes ({listing(classes)})"
    if strays and is_few and len(labels) - len(strays) >= len(classes):
        row = next(example.row for example in dataset.examples if example.label == strays[0])
        return (
            f"{dataset.name}: the label {quote(strays[0])} in row {row} is not one of {known}. "
            f"Correct it, or leave such rows out with {as_flag((s, 'skip') for s in strays[:10])}"
        )
    problem = (
        f"{dataset.name}: the labels {listing(unmatched)} cannot be matched safely to {known}."
    )
    if len(unmatched) > max(20, len(classes)):
        return f"{problem} Are they classes? If not, choose another column with --label-column."
    used = {index for outputs in (named | given).values() for index in outputs}
    free = [name for index, name in enumerate(classes) if index not in used]
    guess = _likely_classes(unmatched, free)
    kept = [(k, "+".join(classes[i] for i in v) or "skip") for k, v in given.items()]
    flag = as_flag([*kept, *zip(unmatched, guess or ["CLASS"] * len(unmatched), strict=True)])
    if guess:
        return f"{problem} If the model is for this task and the order is right, give {flag}"
    return f"{problem} Give {flag}, where CLASS is a class, several joined by '+', or 'skip'."


def _likely_classes(labels: list[str], free: list[str]) -> list[str] | None:
    entailment = find_class("entailment", free)
    if entailment is not None and labels == ["0", "1"]:
        return [free[entailment], "+".join(free[:entailment] + free[entailment + 1 :])]
    if labels == ["0", "1", "2"] and set(map(class_key, free)) == set(_GLUE_ORDER[3]):
        return sorted(free, key=lambda name: _GLUE_ORDER[3].index(class_key(name)))
    return free if len(free) == len(labels) else None


def _assemble(
    dataset: Dataset, outputs: Outputs, classes: list[str], warnings: list[str]
) -> LabelMatch:
    merged = set(outputs.values()) - {()}
    used = [index for group in merged for index in group]
    if len(used) != len(set(used)):
        raise InputError("--label-map puts one of the model's classes into two different groups.")
    groups = sorted(merged | {(index,) for index in set(range(len(classes))) - set(used)})
    if not merged or len(groups) < 2:
        raise InputError("--label-map leaves nothing to tell apart.")
    names = tuple("+".join(classes[index] for index in group) for group in groups)
    mapping = {label: groups.index(group) for label, group in outputs.items() if group}
    kept = tuple(example for example in dataset.examples if example.label in mapping)
    skipped = [
        Skipped(example.row, "left out by --label-map")
        for example in dataset.examples
        if example.label not in mapping
    ]
    dataset = replace(
        dataset,
        examples=kept,
        skipped=tuple(sorted((*dataset.skipped, *skipped))),
        warnings=(*dataset.warnings, *sum_up(skipped), *warnings),
    )
    pairs = [f"{quote(label)} is {quote(names[index])}" for label, index in mapping.items()]
    description = "labels: " + ", ".join(pairs[:10]) + ", ..." * (len(pairs) > 10)
    targets = tuple(mapping[example.label] for example in kept)
    return LabelMatch(dataset, targets, names, tuple(groups), mapping, description)


def doubt_labels(
    match: LabelMatch, targets: Sequence[int], predictions: Sequence[int]
) -> str | None:
    """Warn if the plain model's clean predictions suggest that labels are matched wrongly."""
    total = len(targets)
    if total < 10:
        return None
    pairs = Counter(zip(map(int, targets), map(int, predictions), strict=True))
    accuracy = sum(count for (target, guess), count in pairs.items() if target == guess) / total
    usual = {target: guess for (target, guess), _ in reversed(pairs.most_common())}
    reordered = sum(pairs[pair] for pair in usual.items()) / total
    margin = 1 / math.sqrt(total)  # at least two standard errors
    # With an example or two in each class, some order would fit any predictions.
    is_order = len(set(usual.values())) == len(usual) <= total / 3
    if is_order and reordered > accuracy + max(margin, 0.15):
        better = [(k, match.names[usual.get(v, v)]) for k, v in match.mapping.items()]
        return (
            f"The plain model's clean accuracy is {accuracy:.0%}, but would be {reordered:.0%} "
            f"with {as_flag(better)}. The labels are probably in another order than the model's, "
            "unless the data is adversarial by design, as AdvGLUE is."
        )
    chance = 1 / len(match.names)
    if accuracy <= chance + min(max(margin, 0.05), 0.15):
        return (
            f"The plain model's clean accuracy is {accuracy:.0%}, and guessing gives {chance:.0%}. "
            "Check the columns, the labels and that the model was trained for this task."
        )
    return None


def classes_of(dataset: Dataset, label_map: str | Mapping[Any, Any] | None) -> list[str]:
    """The data's labels in its own order, as the map renames, joins or skips them."""
    found = {example.label for example in dataset.examples}
    listed = [name for _, name in dataset.class_names if name in found]
    usual = usual_spellings(example.label for example in dataset.examples)
    labels = [*listed, *sorted({usual[x] for x in found - set(listed)}, key=label_order)]
    entries = parse_map(label_map) if isinstance(label_map, str) else label_map or {}
    numbered = dict(dataset.class_names)
    renamed = {
        class_key(numbered.get(str(key), str(key).strip())): "skip" if new is None else str(new)
        for key, new in entries.items()
    }
    names = [renamed.get(class_key(label), label).strip() for label in labels]
    classes = [name for name in dict.fromkeys(names) if name != "skip" or name in found]
    _check_classes(dataset, classes)
    if all(as_number(name) is not None for name in classes):
        classes.sort(key=label_order)
    return classes


def _check_classes(dataset: Dataset, classes: Sequence[str]) -> None:
    rows = len(dataset.examples)
    if len(classes) < 2:
        raise InputError(
            f"{dataset.name} has fewer than two classes, so there is nothing to choose"
        )
    if len(classes) > max(FEW_CLASSES, rows / 2):
        raise InputError(
            f"{dataset.name} has {len(classes):,} labels in {rows:,} rows. Are they classes? "
            "If not, choose another column with --label-column."
        )
