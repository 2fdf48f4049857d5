"""Text classification as a study: single texts or pairs, and word-level attacks."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._data import LabelMatch, doubt_labels
from .._errors import InputError
from ..attacks._protocol import Threat
from ..attacks.text._words import Texts, changes_between
from ._baselines import Defence, scorers
from ._borrow import describe_defence, fingerprint
from ._classifier import TextClassifier
from ._task import Case, Record, Scorer, Study


@dataclass
class TextTask:
    labels: Sequence[str]
    defences: Mapping[str, Scorer]
    threats: Sequence[Threat]
    unit: str = "words changed"

    def admit(self, original: Texts, candidate: Any) -> Texts:
        texts = (candidate,) if isinstance(candidate, str) else candidate
        shaped = isinstance(texts, (tuple, list)) and len(texts) == len(original)
        if not (shaped and all(isinstance(text, str) for text in texts)):
            raise InputError(
                f"an attack proposed {candidate!r:.80}; each candidate must be a tuple of "
                f"{len(original)} text(s), like the original"
            )
        return tuple(texts)

    def show(self, input: Texts) -> list[str]:
        return list(input)

    def compare(self, original: Texts, found: Texts) -> Record:
        changes = changes_between(original, found)
        edits = [
            {"text": c.part, "before": list(c.before), "after": list(c.after)} for c in changes
        ]
        return {"changed": len(changes), "edits": edits}


def sample(rows: int, limit: int | None, seed: int) -> np.ndarray:
    """A random sample, because files are often sorted by label. A larger limit only adds rows."""
    if limit is None or limit >= rows:
        return np.arange(rows)
    # NumPy promises that this generator's stream will never change.
    draws = np.random.RandomState(seed % 2**32).random_sample(rows)
    return np.sort(np.argsort(draws)[:limit])


def text_study(
    classifier: TextClassifier,
    match: LabelMatch,
    threats: Sequence[Threat],
    rivals: Mapping[str, Defence],
    limit: int | None,
    seed: int,
    warnings: Sequence[str],
) -> Study:
    """A study of a classifier whose model is defended just now."""
    model, dataset = classifier.model, match.dataset
    rows = _Rows(classifier, match, sample(len(dataset.examples), limit, seed))
    classifier([rows.case(0).input])  # shows which back end serves, and any layer that is missed
    defence, missed = describe_defence(model)
    digest, truncated = rows.survey()
    data = {
        "source": dataset.name,
        "description": dataset.description,
        "label_match": match.description,
        "rows": len(dataset.examples),
        "evaluated": len(rows.chosen),
        "skipped": len(dataset.skipped),
        "truncated": truncated,
    }
    shared = {"labels": list(match.names), "max_length": classifier.max_length}
    settings = {
        "task": "text",
        "model": model.name_or_path or type(model).__name__,
        "data": data,
        "limit": limit and int(limit),
        "defence": defence,
        "device": str(model.device),
    }
    identity = {
        "model": fingerprint(model),
        "tokenizer": _digest(sorted(classifier.tokenizer.get_vocab().items())),
        "defence": defence["config"],
        "examples": digest,
        "outputs": match.groups,
    }
    cut = f"Truncated {truncated:,} of {data['evaluated']:,} rows to {shared['max_length']} tokens."
    return Study(
        task=TextTask(match.names, scorers(model, classifier, rivals, len(match.names)), threats),
        count=len(rows.chosen),
        case=rows.case,
        seed=seed,
        settings=settings | shared,
        identity=identity | shared,
        notes=[*_notes(settings, threats, seed), *warnings],
        warnings=[*missed, *dataset.warnings, *([cut] if truncated else []), *warnings],
        doubt=partial(doubt_labels, match),
    )


@dataclass(frozen=True)
class _Rows:
    classifier: TextClassifier
    match: LabelMatch
    chosen: np.ndarray

    def case(self, position: int) -> Case:
        index = self.chosen[position]
        row, texts, _ = self.match.dataset.examples[index]
        return Case(position, row, self.classifier.fit(texts)[0], self.match.targets[index])

    def survey(self) -> tuple[str, int]:
        """A digest of the chosen rows, and how many of them are too long for the model."""
        digest, truncated = hashlib.sha256(), 0
        for index in self.chosen:
            row, texts, _ = self.match.dataset.examples[index]
            digest.update(json.dumps([row, texts, self.match.targets[index]]).encode())
            truncated += self.classifier.fit(texts)[1]
        return digest.hexdigest(), truncated


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _notes(settings: Record, threats: Sequence[Threat], seed: int) -> Iterator[str]:
    data, defence = settings["data"], settings["defence"]
    yield from (data["description"], data["label_match"])
    if data["evaluated"] < data["rows"]:
        yield f"Sample: {data['evaluated']:,} rows drawn at random with seed {seed}"
    backends = ", ".join(defence["backends"]) or "no"
    yield f"Defence: {defence['summary']}; {backends} back end on {settings['device']}"
    for threat in threats:
        limits = ", ".join(f"{name} {value}" for name, value in threat.limits.items())
        substitutes = "".join(f"; {note}" for note in threat.substitutes)
        yield f"Attack: {threat.name}, {limits.replace('_', ' ') or 'no limits'}{substitutes}"
