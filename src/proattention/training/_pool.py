"""Attacked training texts, found afresh against the current model before each epoch."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._errors import InputError
from ..attacks._protocol import DIRECT, Threat
from ..attacks.text import Limits, Resources
from ..attacks.text._published import check_attacks, threat_of
from ..attacks.text._resources import Library
from ..evaluation._classifier import TextClassifier
from ..evaluation._request import shuffled
from ..evaluation._scheduler import run_trials
from ..evaluation._task import Case, Meter, Record
from ..evaluation._text import TextTask, checked_option
from ._course import Course, Row
from ._order import seed_for
from ._team import Team
from ._text import classifier_of

WINDOWS_IN_A_ROUND = 16  # a checkpoint can be written between rounds


@dataclass(frozen=True)
class Attacker:
    task: TextTask
    classifier: TextClassifier
    rows: int | None  # how many to attack each time; None is all
    clean_epochs: int
    warnings: Sequence[str]

    def describe(self) -> Record:
        attacks = [threat.describe() for threat in self.task.threats]
        return {"attacks": attacks, "attack_rows": self.rows, "clean_epochs": self.clean_epochs}

    def victims(self, rows: Sequence[Row], epoch: int, seed: int) -> list[Row]:
        if epoch < self.clean_epochs:
            return []
        order = shuffled(len(rows), seed_for(seed, "victims", epoch))
        return [rows[index] for index in order[: self.rows]]

    def rounds(
        self, victims: Sequence[Row], seed: int, team: Team, tick: Callable[[int, int], None]
    ) -> Iterator[tuple[int, list[Row]]]:
        """For each round, how many rows it attacked, and the texts that fooled the model."""
        window, meter = max(self.classifier.batcher.batch_size // 4, 1), Meter()
        # A GPU that ran short of memory has a smaller window, and all must count alike.
        span = WINDOWS_IN_A_ROUND * sum(team.joined([window]))
        for start in range(0, len(victims), span):
            rows, found = victims[start : start + span], []
            cases = (
                Case(index, index, self.classifier.fit(row.input)[0], row.target)
                for index, row in team.share(list(enumerate(rows)))
            )
            for record in run_trials(self.task, cases, seed, window, meter):
                wins = dict.fromkeys(tuple(a["input"]) for a in record["attempts"] if a["won"])
                found += [(record["index"], texts) for texts in wins]
                tick(team.size, meter.queries * team.size)
            yield len(rows), [Row(texts, rows[i].target) for i, texts in sorted(team.joined(found))]


def check_pool(options: Mapping[str, Any], epochs: int) -> None:
    """Refuse what can be refused before anything is loaded."""
    if not check_attacks(options.get("attacks", "deepwordbug")):
        raise InputError("the attack 'none' finds nothing to train on")
    if options.get("clean_epochs", 1) >= epochs:
        raise InputError(
            "every epoch would be clean, so nothing would be attacked. Give more --epochs, or "
            "--clean-epochs 0 for a model that is trained already."
        )


def open_attacker(course: Course, options: Mapping[str, Any]) -> Attacker:
    model, match = course.model, course.match
    limits = checked_option(options.get("limits"), Limits)
    library = Library(checked_option(options.get("resources"), Resources), str(model.device))
    attacks = check_attacks(options.get("attacks", "deepwordbug"))
    threats = [_direct_only(threat_of(attack, limits, library)) for attack in attacks]
    tokenizer = copy.deepcopy(course.preprocessor)
    classifier = classifier_of(model, tokenizer, match.groups, options.get("max_length"))
    substitutes = [f"In {t.name}, {note}." for t in threats for note in t.substitutes]
    return Attacker(
        TextTask(match.names, {"current": classifier}, threats),
        classifier,
        options.get("attack_rows"),
        options.get("clean_epochs", 1),
        [*library.failures, *substitutes],
    )


def _direct_only(threat: Threat) -> Threat:
    return replace(threat, searches={DIRECT: threat.searches[DIRECT]})
