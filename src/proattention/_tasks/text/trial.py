"""Everything that happens to one example, as a coroutine that asks for logits."""

import json
from collections.abc import Mapping, Sequence
from random import Random

from ..._reports.records import (
    Attempt,
    ExampleRecord,
    Outcome,
    example_record,
    fooled,
    outcome,
    worst_case,
)
from ..._runs.task import Case
from ..._support.errors import InputError
from ...attacks._protocol import DIRECT, STRONGER, ConfiguredAttack
from ...attacks.text._words import Texts, compare
from ...defences._protocol import NotCertified, labels_in
from ...defences._target import Target, certificate_of, certifies
from .cache import Asking, QueryCache, StandInCache
from .criteria import Criterion
from .heads.label_sets import SameLabels
from .runner import AttackRunner
from .triggers import Triggers

SEARCH = "search"  # with a target's name, the key of its stand-in


class TextTrial:
    def __init__(
        self, labels: Sequence[str], targets: Mapping[str, Target],
        stand_ins: Mapping[str, tuple[Target, str]], attacks: Sequence[ConfiguredAttack],
        case: Case, seed: int, triggers: Triggers | None = None,
    ) -> None:  # fmt: skip
        self.labels, self.targets, self.attacks = labels, targets, attacks
        self.case, self.seed, self.triggers = case, seed, triggers
        self.searched = {
            name: QueryCache(name, case.label, target=target) for name, target in targets.items()
        }
        # Found inputs are scored afresh, so a model that answers at random is noticed.
        self.rechecked = {
            name: QueryCache(name, case.label, afresh=target.draw is not None)
            for name, target in targets.items()
        }
        for name, (stand_in, precision) in stand_ins.items():
            judge = QueryCache(name, case.label) if targets[name].draw else self.rechecked[name]
            self.searched[name] = StandInCache((name, SEARCH), stand_in, precision, judge)
        self.clean: dict[str, Outcome] = {}
        self.attempts: list[Attempt] = []
        self.exhausted: set[tuple[str, str]] = set()  # stronger searches, by attack and target

    def run(self) -> Asking[ExampleRecord]:
        position, row, texts, label = self.case
        self.clean = yield from self._outcomes(texts)
        for kind in (DIRECT, STRONGER):
            for attack in self.attacks:
                if kind in attack.searches and (kind == DIRECT or self._any_standing()):
                    for name in self.targets:
                        if self.clean[name]["correct"] or kind == STRONGER:
                            yield from self._attempt(attack, kind, name)
        attempts = list(self.attempts) if self.attacks else None
        shown = label.label if isinstance(label, Criterion) else self.labels[label]
        record = example_record(position, row, list(texts), shown, self.clean, attempts)
        if further := (yield from self._further_attempts()):
            record["further_attempts"] = further
        if certifying := [name for name, target in self.targets.items() if certifies(target)]:
            record["certified"] = {name: self._certified_threat(name) for name in certifying}
        return record

    def _further_attempts(self) -> Asking[list[Attempt]]:
        """Finish the searches that another attack's win cut short, for each one's worst case."""
        before = len(self.attempts)
        for cache in (*self.searched.values(), *self.rechecked.values()):
            cache.further = True
        for attack in (attack for attack in self.attacks if STRONGER in attack.searches):
            for name in self.targets:
                if (attack.name, name) not in self.exhausted and self._any_standing(attack.name):
                    yield from self._attempt(attack, STRONGER, name, alone=True)
        return self.attempts[before:]

    def _attempt(
        self, attack: ConfiguredAttack, kind: str, target: str, alone: bool = False
    ) -> Asking[None]:
        rng = Random(json.dumps([self.seed, attack.name, self.case.input]))
        cache = self.searched[target]
        if self.triggers and cache.target:
            attack = self.triggers.aimed(attack, target, cache.target, self.case)
        runner = AttackRunner(attack, self.case.input, cache)

        def on_win() -> Asking[bool]:
            yield from self._record(runner, kind, target)
            # An input that only just fools its target misses any model whose boundary lies a
            # little apart. If rough scores hide that model from search, it would look robust.
            return kind == STRONGER and self._any_standing(attack.name if alone else None)

        yield from runner.run(kind, rng, on_win)
        if kind == STRONGER and (not runner.won or self._any_standing()):
            self.exhausted.add((attack.name, target))
        if not runner.won:
            yield from self._record(runner, kind, target)
        # A search has an entry for each of its wins. Its cost stands once, in the last.
        self.attempts[-1] |= {"queries": len(runner.asked), "rejected": len(runner.rejected)}

    def _record(self, runner: AttackRunner, kind: str, target: str) -> Asking[None]:
        outcomes = yield from self._outcomes(runner.best)
        attempt = Attempt(
            attack=runner.attack.name, search=kind, target=target, queries=0, rejected=0,
            substitute=bool(runner.attack.substitutes), won=runner.won, input=list(runner.best),
            outcomes=outcomes,
        )  # fmt: skip
        self.attempts.append(attempt | compare(self.case.input, runner.best))

    def _outcomes(self, input: Texts) -> Asking[dict[str, Outcome]]:
        """Try an input on every model."""
        outcomes = {}
        for name, answers in self.rechecked.items():
            (score,) = yield from answers.scores([input])
            if isinstance(self.case.label, Criterion):
                outcomes[name] = Outcome(prediction=score.prediction, correct=score.correct)
            else:
                outcomes[name] = outcome(score.prediction, self.case.label, self.labels)
        return outcomes

    def _any_standing(self, attack: str | None = None) -> bool:
        attempts = [each for each in self.attempts if attack in (None, each["attack"])]
        return any(worst_case(name, self.clean, attempts)["correct"] for name in self.targets)

    def _certified_threat(self, name: str) -> str | None:
        """A certificate is held to everything that the run has seen. A false one stops it."""
        target, truth = self.targets[name], self.case.label
        proof = certificate_of(target, self.case.input)
        if isinstance(proof, NotCertified):
            return None
        wins = [tuple(each["input"]) for each in self.attempts if fooled(each, name)]
        if isinstance(truth, SameLabels):
            # Only a label that goes off breaks the proof. One that comes on makes the answer wrong.
            on = sorted(labels_in(proof))
            tried = dict.fromkeys([self.case.input, *filter(proof.covers, wins)])
            fell = any(not (target([x])[0] > truth.boundaries)[on].all() for x in tried)
            is_right = self.clean[name]["correct"] and sum(truth.wanted) == len(on)
        else:
            is_right = proof.label == truth
            fell = is_right and (not self.clean[name]["correct"] or any(map(proof.covers, wins)))
        if fell:
            raise InputError(
                f"the certificate of {target.wrappers[0].name} is unsound: it covers "
                f"row {self.case.row} against {proof.threat}, and such an input gets a wrong answer"
            )
        return proof.threat if is_right else None
