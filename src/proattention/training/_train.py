"""`train`: fine-tune a classifier, plainly or adversarially, with or without the defence."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .._config import Config, Selectors
from .._penalties import PerHead
from .._runs.request import read_request
from .._settings import PenaltyLike
from .._support.errors import import_extra
from ..attacks._registry import AttackLike
from ..attacks.text import Limits, Resources
from ._result import Result


def train(
    model: Any,
    data: Any,
    out: str | os.PathLike[str],
    *,
    method: str | None = None,
    attacks: AttackLike | Iterable[AttackLike] | None = None,
    attack_rows: int | None = None,
    clean_epochs: int | None = None,
    limits: Limits | None = None,
    resources: Resources | None = None,
    attack_steps: int | None = None,
    ascent_size: float | None = None,
    initial_size: float | None = None,
    epsilon: float | str | None = None,
    norm: str | None = None,
    mix_alpha: float | None = None,
    penalty: PenaltyLike | Config | None = None,
    steps: int | None = None,
    step_size: PerHead | None = None,
    layers: Selectors | None = None,
    attention: str | None = None,
    new_head: bool = False,
    epochs: int = 3,
    batch_size: int = 32,
    learning_rate: float = 5e-5,
    warmup: float = 0.06,
    weight_decay: float = 0.01,
    held_out: float = 0.1,
    limit: int | None = None,
    seed: int = 0,
    text_columns: Sequence[str] = (),
    file_column: str | None = None,
    label_column: str | None = None,
    label_map: str | Mapping[Any, Any] | None = None,
    split: str | None = None,
    subset: str | None = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    max_length: int | None = None,
    processor: Any = None,
    image_size: int | None = None,
    accumulate: int = 1,
    precision: str | None = None,
    device: str | torch.device | None = None,
    checkpoint_minutes: float = 5,
    progress: bool = True,
) -> Result:
    """Fine-tune a text or image classifier, and save it in `out` for `load`.

    A model object is copied, and stays as it is. An argument that the method has no use for is
    refused.

    Args:
        model: A Hugging Face model, a Hub name or a folder. One without a classification head
            gets a new one, for the data's labels.
        data: As in `evaluate`. Where it has splits, the default is "train".
        out: An empty folder. The same call resumes an unfinished run there.
        method: "plain", "augment", "hotflip", "freelb", "pgd", "ta-vat" or "mixada"; for images
            "plain" or "pgd". By default "augment" if there are `attacks`, and otherwise "plain".
        attacks: Text attacks whose successes join the rows, afresh before each epoch. "hotflip"
            chooses among their edits in each step instead. It, "augment" and "mixada" use
            "deepwordbug" by default, and the other methods none.
        attack_rows: How many rows to attack before each epoch. By default, all.
        clean_epochs: Epochs before the first attack. 1 by default.
        limits, resources: For those attacks, as in `evaluate`.
        attack_steps, ascent_size: The number and length of a gradient method's steps.
        initial_size: Of the random start in the word embeddings.
        epsilon: A bound on the perturbation: its norm in one text's embeddings, or in an image
            its `norm` ("linf" or "l2") in pixels from 0 to 1.
        mix_alpha: MixADA draws each pair's shares from Beta(mix_alpha, mix_alpha).
        penalty, steps, step_size, layers: As in `robustify`, to train with the defence in place.
            Without them, a defended model keeps its defence and a plain one stays plain.
        attention: Train with this other attention, to compare the defence with.
        new_head: Replace the model's own head with one for the data's labels.
        epochs, batch_size, learning_rate, weight_decay: For AdamW. The batch size is the total
            over all processes.
        warmup: The share of the run in which the learning rate rises. It then falls to 0.
        held_out: The share of the rows that is kept back to measure clean accuracy.
        limit: Use this many rows, drawn at random, the held-out ones included.
        seed: Decides every random choice. Your own random generators are left as they were.
        text_columns, file_column, label_column, label_map, split, subset, encoding: As in
            `evaluate`.
        tokenizer, max_length, processor, image_size: As in `evaluate`.
        accumulate: Run each process's part of a batch in this many micro-batches, to save memory.
        precision: "bf16" (mixed) or "fp32". By default bf16 where the processor has it.
        device: "cpu", or by default the GPU if there is one.
        checkpoint_minutes: Time between checkpoints. There is also one after each epoch.
        progress: Show how the data was read, and a progress bar, on standard error.

    Raises:
        ValueError: For bad input, or a folder that holds other files or another run.
    """
    asked = read_request(train, locals())
    import_extra("accelerate", "train", "Training")
    # These bring in transformers and the readers, which `import proattention` skips.
    from ._plan import Schedule, TrainingRequest, method_name, with_one_epsilon
    from ._session import run_training

    named = {} if asked.attacks in (None, [], ()) else {"attacks": asked.attacks}
    options = with_one_epsilon({**named, **asked.options})
    schedule = Schedule(
        epochs, batch_size, learning_rate, warmup, weight_decay, held_out, asked.seed
    )
    request = TrainingRequest(
        model, data, Path(out).expanduser(), method_name(method, options), schedule, options,
        asked.defence, attention, bool(new_head), limit, accumulate, precision, device,
        checkpoint_minutes, progress,
    )  # fmt: skip
    return run_training(request)
