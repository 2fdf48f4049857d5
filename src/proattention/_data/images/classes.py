"""Match images' labels to a model's classes, the way ImageNet's are usually written too."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..examples import Dataset
from ..label_map import class_key
from ..labels import LabelMatch, match_labels

_WORDNET_ID = re.compile(r"n[0-9]{8}")


def match_image_labels(
    dataset: Dataset, classes: Sequence[str], label_map: str | Mapping[Any, Any] | None
) -> LabelMatch:
    labels = sorted({example.label for example in dataset.examples})
    all_ids = len(labels) == len(classes) and all(map(_WORDNET_ID.fullmatch, labels))
    if all_ids and not label_map and set(labels).isdisjoint(classes):
        label_map = {label: number for number, label in enumerate(labels)}  # ImageNet's own order
    full_names = _by_synonym(labels, classes) if label_map is None else {}
    match = match_labels(dataset, dict(enumerate(classes)), label_map or full_names)
    # A bare module's classes are only numbers, so reports use the data's names for them.
    named = {index: label for label, index in match.mapping.items()}
    names = (named.get(i, name) if name == str(i) else name for i, name in enumerate(match.names))
    return replace(match, names=tuple(names))


def _by_synonym(labels: list[str], classes: Sequence[str]) -> dict[str, int]:
    """Find "goldfish" in "goldfish, Carassius auratus", unless another class has it too."""
    owners = defaultdict(set)
    for index, name in enumerate(classes):
        for synonym in name.split(","):
            owners[class_key(synonym.strip())].add(index)
    found = {label: owners[class_key(label)] for label in labels if label not in classes}
    return {
        label: index
        for label, indices in found.items()
        for index in indices
        if len(indices) == 1 and "," in classes[index]
    }
