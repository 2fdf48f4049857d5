"""How class names are compared, and the `--label-map` that users write."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._support.errors import InputError
from .examples import Dataset, spell_label
from .names import listing, quote
from .table import as_index, as_number

_SEPARATOR = re.compile(r"(?<=\w)(?:[\s_/&-]{1,3}(?=\w)|\.$)")
_SPELLINGS = {
    "pos": "positive",
    "neg": "negative",
    "neu": "neutral",
    "entails": "entailment",
    "entailed": "entailment",
    "nonentailment": "notentailment",
    "contradictory": "contradiction",
}

# For each label, the model outputs that count as right. None at all means: skip those rows.
Outputs = dict[str, tuple[int, ...]]


def class_key(name: str) -> str:
    """Drop case and what only separates words. "C++" and "A-" keep their signs."""
    if as_number(name) is not None:
        return spell_label(name)
    key = _SEPARATOR.sub("", unicodedata.normalize("NFKC", name).casefold())
    return _SPELLINGS.get(key, key)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Where no model names the classes, "RED" and "red." are "red" if that is the commonest."""
    counts, usual = Counter(labels), dict[str, str]()
    return {x: usual.setdefault(class_key(x), x) for x, _ in counts.most_common()}


def class_names(id2label: Mapping[int, str]) -> list[str]:
    return [str(id2label[key]) for key in sorted(id2label, key=int)]


def has_names(classes: Sequence[str]) -> bool:
    """Whether a model's classes are more than their numbers, as LABEL_0 and LABEL_1 are not."""
    return not all(class_key(name) in (f"label{i}", str(i)) for i, name in enumerate(classes))


def find_class(name: str, names: Sequence[str]) -> int | None:
    """Find the one name that is the same, exactly or else apart from case and punctuation."""
    found = [i for i, other in enumerate(names) if other == name] or [
        i for i, other in enumerate(names) if class_key(other) == class_key(name)
    ]
    return found[0] if len(found) == 1 else None


def parse_map(text: str) -> dict[str, str]:
    # Only a comma before the next "key=" separates: class names may hold commas.
    entries = [entry.partition("=") for entry in re.split(r",(?=[^,=]*=)", text)]
    if not all(key.strip() and value.strip() for key, _, value in entries):
        raise InputError(f"--label-map {quote(text)} is not like '1=World,2=Sports'.")
    parsed = {key.strip(): value for key, _, value in entries}
    if len(parsed) < len(entries):
        raise InputError("--label-map gives a label twice. Join its classes with '+'.")
    return parsed


def read_map(
    label_map: Mapping[Any, Any], dataset: Dataset, labels: list[str], classes: list[str]
) -> tuple[Outputs, list[str]]:
    """Give the outputs for the labels that the map names, and warnings."""
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(class_key(label), []).append(label)
    given: Outputs = {}
    unused = []
    for key, value in label_map.items():
        name = spell_label(str(key).strip())
        name = name if name in labels else dict(dataset.class_names).get(name, name)
        matches = spellings.get(class_key(name), [])
        for label in matches:
            if label == name or label not in given:
                given[label] = _read_outputs(value, classes)
        unused += [] if matches else [str(key)]
    # One map may serve files that lack a class, but a map that fits nothing is a mistake.
    if unused and not given:
        raise InputError(
            f"--label-map names {listing(unused)}, but the data's labels are {listing(labels)}."
        )
    return given, [f"--label-map names {listing(unused)}, which no row has."] if unused else []


def _read_outputs(value: Any, classes: list[str]) -> tuple[int, ...]:
    if isinstance(value, int) and 0 <= value < len(classes):
        return (value,)
    name = str(value).strip().rstrip(",")
    if (index := find_class(name, classes)) is not None:
        return (index,)
    if value is None or name == "skip":
        return ()
    if (index := as_index(name, len(classes))) is not None:
        return (index,)
    if isinstance(value, list | tuple) or "+" in name:
        parts = value if isinstance(value, list | tuple) else name.split("+")
        return tuple(sorted({i for part in parts for i in _read_outputs(part, classes)}))
    raise InputError(
        f"--label-map names {quote(name)}, but the model's classes are {listing(classes)}, "
        f"or 0 to {len(classes) - 1}."
    )


def as_flag(pairs: Iterable[tuple[str, str]]) -> str:
    text = ",".join(f"{label[:60]}={name}" for label, name in pairs)
    return "--label-map " + shlex.quote("".join(c if c.isprintable() else " " for c in text))
