"""Attacked training texts, found afresh against the current model before each epoch."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._models.text import TextClassifier
from .._rivals import is_random
from .._runs.task import Case, Meter
from .._support.draws import Draw
from .._support.errors import InputError
from .._support.files import Record
from .._support.kinds import TEXT
from .._support.seeds import derive_seed, shuffled
from .._tasks.text.attacks import TextAttacks
from .._tasks.text.executor import TextExecutor
from ..attacks._protocol import DIRECT, ConfiguredAttack
from ..attacks.text._words import Texts
from ..defences._target import Target
from ._processes import ProcessGroup
from ._reading import classifier_of
from ._training_data import TrainingData, TrainRow

WINDOWS_IN_A_ROUND = 16  # a checkpoint can be written between rounds


@dataclass(frozen=True)
class InBf16:
    """A classifier in mixed precision. Its last layer stays in float32, or scores would tie."""

    classifier: TextClassifier

    def __call__(self, inputs: Sequence[Texts]) -> np.ndarray:
        model = self.classifier.model
        *_, last = (module for module in model.modules() if isinstance(module, nn.Linear))
        with (
            last.register_forward_hook(_in_float32),
            torch.autocast(model.device.type, torch.bfloat16),
        ):
            return self.classifier(inputs)


def _in_float32(layer: nn.Module, args: tuple[Tensor], _: Tensor) -> Tensor:
    with torch.autocast(args[0].device.type, enabled=False):
        return layer.forward(args[0].float())


@dataclass(frozen=True)
class Attacker:
    labels: Sequence[str]
    attacks: Sequence[ConfiguredAttack]
    classifier: TextClassifier
    bf16: bool
    rows: int | None  # how many to attack each time; None is all
    clean_epochs: int

    def describe(self) -> Record:
        return {"attack_rows": self.rows, "clean_epochs": self.clean_epochs}

    def rows_to_attack(self, rows: Sequence[TrainRow], epoch: int, seed: int) -> list[TrainRow]:
        if epoch < self.clean_epochs:
            return []
        order = shuffled(len(rows), derive_seed(seed, "victims", epoch))
        return [rows[index] for index in order[: self.rows]]

    def rounds(
        self,
        chosen: Sequence[TrainRow],
        seed: int,
        processes: ProcessGroup,
        tick: Callable[[int, int], None],
    ) -> Iterator[tuple[int, list[TrainRow]]]:
        """For each round, how many rows it attacked, and the texts that fooled the model."""
        model = self.classifier.model
        score = InBf16(self.classifier) if self.bf16 else self.classifier
        draw = Draw(seed) if is_random(model) else None  # a resumed run must meet the same draws
        targets = {"current": Target(TEXT, model, score, draw=draw)}
        executor = TextExecutor(self.labels, targets, self.attacks, seed)
        window, meter = max(self.classifier.batcher.batch_size // 4, 1), Meter()
        # A GPU that ran short of memory has a smaller window, and all must count alike.
        span = WINDOWS_IN_A_ROUND * sum(processes.gather([window]))
        for start in range(0, len(chosen), span):
            rows, found = chosen[start : start + span], []
            cases = (
                Case(index, index, self.classifier.fit(row.input)[0], row.target)
                for index, row in processes.shard(list(enumerate(rows)))
            )
            for record in executor(cases, window, meter):
                wins = dict.fromkeys(tuple(a["input"]) for a in record["attempts"] if a["won"])
                found += [(record["index"], texts) for texts in wins]
                tick(processes.size, meter.queries * processes.size)
            found = sorted(processes.gather(found))
            yield len(rows), [TrainRow(texts, rows[index].target) for index, texts in found]


def check_pool(options: Mapping[str, Any], epochs: int) -> None:
    """Refuse what can be refused before anything is loaded."""
    _chosen_attacks(options)
    if options.get("clean_epochs", 1) >= epochs:
        raise InputError(
            "every epoch would be clean, so nothing would be attacked. Give more --epochs, or "
            "--clean-epochs 0 for a model that is trained already."
        )


def open_attacks(
    options: Mapping[str, Any], device: torch.device
) -> tuple[list[ConfiguredAttack], list[str]]:
    """The attacks to train against, and what the user should know of them."""
    chosen = _chosen_attacks(options)
    attacks = list(map(_direct_only, chosen.configured(device)))
    substitutes = [f"In {each.name}, {note}." for each in attacks for note in each.substitutes]
    return attacks, [*chosen.library.failures, *substitutes]


def open_attacker(
    data: TrainingData, attacks: Sequence[ConfiguredAttack], options: Mapping[str, Any], bf16: bool
) -> Attacker:
    match, tokenizer = data.match, copy.deepcopy(data.preprocessor)
    classifier = classifier_of(data.model, tokenizer, match.groups, options.get("max_length"))
    rows, clean_epochs = options.get("attack_rows"), options.get("clean_epochs", 1)
    return Attacker(match.names, attacks, classifier, bf16, rows, clean_epochs)


def _chosen_attacks(options: Mapping[str, Any]) -> TextAttacks:
    if not (attacks := TextAttacks(options.get("attacks"), options)).chosen:
        raise InputError("the attack 'none' finds nothing to train on")
    return attacks


def _direct_only(attack: ConfiguredAttack) -> ConfiguredAttack:
    return replace(attack, searches={DIRECT: attack.searches[DIRECT]})
