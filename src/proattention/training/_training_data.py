"""What a run trains on and in what order, and what a method may do with a micro-batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .. import _rivals
from .._data import LabelMatch
from .._support.errors import InputError
from .._support.seeds import derive_seed, shuffled
from ..attacks._protocol import ConfiguredAttack

Inputs = Mapping[str, Tensor]
Loss = Callable[[], Tensor]
BATCHES_SORTED_TOGETHER = 50


class TrainRow(NamedTuple):
    input: Any  # a tuple of texts, or the number of an image
    target: int


class ForwardOutput(NamedTuple):
    logits: Tensor
    extra_loss: Tensor | float  # what a rival attention adds in training


@dataclass(frozen=True)
class TrainingData:
    """A model, its labelled rows, and the way from rows to logits."""

    model: Any
    preprocessor: Any  # the tokenizer or image processor that is saved beside the model
    match: LabelMatch
    rows: Sequence[TrainRow]
    collate: Callable[[Sequence[Any]], Inputs]
    size: Callable[[Any], int]  # of one input; batches hold inputs of like size
    identity: Mapping[str, Any]
    warnings: Sequence[str]
    normalise: Callable[[Inputs], Inputs] = dict  # runs after any perturbation
    fit: Callable[[Any], Any] = lambda input: input  # the part of an input that the model reads

    def batch(self, rows: Sequence[TrainRow]) -> tuple[Inputs, Tensor]:
        device, inputs = self.model.device, self.collate([row.input for row in rows])
        targets = torch.tensor([row.target for row in rows], device=device)
        return {name: values.to(device) for name, values in inputs.items()}, targets

    def forward(self, inputs: Inputs, bf16: bool = False) -> ForwardOutput:
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=bf16):
            given = {**self.normalise(inputs), "return_dict": True}
            output, extra = _rivals.forward(self.model, given)
        logits, groups = output.logits.float(), self.match.groups
        if any(len(group) > 1 for group in groups):
            logits = torch.stack([logits[:, list(group)].logsumexp(1) for group in groups], dim=1)
        return ForwardOutput(logits, extra)


@dataclass(frozen=True)
class MicroBatch:
    """The rows of a batch that one process runs at one time."""

    inputs: Inputs
    targets: Tensor
    total_rows: int  # in the whole batch
    counts: bool  # false for a stand-in, which only keeps an idle process in step with the others
    forward: Callable[[Inputs], ForwardOutput]
    # Adds a loss's gradient to the weights'. It is given the loss as a function, since it must
    # run the forward pass itself, and is told which is the method's last.
    backward: Callable[[Loss, bool], None]
    originals: Sequence[Any] = ()  # what `inputs` were made from

    def loss(self, inputs: Inputs | None = None) -> Tensor:
        logits, extra = self.forward(inputs or self.inputs)
        return cross_entropy(logits, self.targets) + extra


@dataclass
class Method:
    """Plain fine-tuning. Other methods' fields are their options, as `train` names them."""

    edits: ClassVar[bool] = False  # whether it picks from the attacks' edits, with no search

    def attach(self, model: Any) -> None:
        """Take note of the model, or refuse it."""

    def set_attacks(self, data: TrainingData, attacks: Sequence[ConfiguredAttack]) -> None:
        """Take note of the rows and the attacks, or refuse them."""

    def train_on(self, batch: MicroBatch) -> None:
        batch.backward(batch.loss, True)

    def end_step(self, total: Callable[[Tensor], Tensor]) -> None:
        """Called after each batch. `total` sums a tensor over the processes."""

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must keep. They are restored in place."""
        return {}


def hold_out(
    rows: Sequence[TrainRow], share: float, seed: int
) -> tuple[list[TrainRow], list[TrainRow]]:
    """The rows to train on, and the others. An input's repeats stay on its side."""
    inputs = list(dict.fromkeys(row.input for row in rows))
    count = math.ceil(round(share * len(inputs), 9))
    if count >= len(inputs):
        raise InputError(f"holding out {share:.0%} of {len(rows)} row(s) leaves none to train on")
    held = {inputs[i] for i in shuffled(len(inputs), derive_seed(seed, "held out"))[:count]}
    return [r for r in rows if r.input not in held], [r for r in rows if r.input in held]


def batches(
    rows: Sequence[TrainRow], size: Callable[[Any], int], batch_size: int, seed: int
) -> list[list[TrainRow]]:
    """Every row once, in random batches of like size, so that little of a batch is padding."""
    order = [rows[index] for index in shuffled(len(rows), seed)]
    span = batch_size * BATCHES_SORTED_TOGETHER
    for start in range(0, len(order), span):
        order[start : start + span] = sorted(order[start : start + span], key=lambda r: size(r[0]))
    cut = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [cut[index] for index in shuffled(len(cut), derive_seed(seed, "batches"))]
