"""`evaluate`: the plain and the defended model side by side, under attack."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .._config import Config, Selectors
from .._devices import choose_device
from .._errors import InputError
from .._penalties import PerHead
from .._settings import PenaltyLike
from ..attacks._checks import check_count
from ..attacks.text import Limits, Resources
from ..attacks.text._published import AttackLike, check_attacks, threat_of
from ..attacks.text._resources import Library
from ._baselines import Baselines, check_baselines
from ._batching import Batcher, default_batch_size
from ._borrow import borrowed
from ._classifier import TextClassifier, open_classifier
from ._report import Report


def evaluate(
    model: Any,
    data: Any,
    attacks: AttackLike | Iterable[AttackLike] = "deepwordbug",
    *,
    penalty: PenaltyLike | Config | None = None,
    steps: int | None = None,
    step_size: PerHead | None = None,
    layers: Selectors | None = None,
    baselines: Baselines = (),
    limits: Limits | None = None,
    resources: Resources | None = None,
    limit: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    label_map: str | Mapping[Any, Any] | None = None,
    split: str | None = None,
    subset: str | None = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    max_length: int | None = None,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Report:
    """Measure what the defence buys: clean, transfer, direct and worst-case accuracy.

    The model is handed back as it came, with the same mode, device and defence, even on an error.

    Args:
        model: A text classifier: a Hugging Face model or pipeline, a Hub name or a folder.
        data: A file, a folder, a Hub data set, a data frame, or rows such as `(text, label)`.
        attacks: Names, `Recipe`s or `Attack`s. "none" measures clean accuracy alone.
        penalty, steps, step_size, layers: As in `robustify`. Without them, the model's own defence
            is measured, or the default one if it has none.
        baselines: Other defences to measure: names, or `{name: function(inputs, plain) -> logits}`.
        limits: What the attacks may do. By default, what their published recipes may.
        resources: Where the attacks' dictionaries and language models come from.
        limit: Use this many rows, drawn at random.
        seed: Decides that sample and the attacks' random choices.
        out: A folder for the reports. The same call resumes an unfinished run there.
        text_columns, label_column, label_map, split, subset, encoding: How to read `data`, where
            that cannot be detected.
        tokenizer: An object, Hub name or folder, if not the one saved with the model.
        max_length: Truncate to fewer tokens than the model can read.
        batch_size: The most inputs in one batch. It shrinks if memory runs out.
        device: By default a model object stays where it is, and a named one takes the GPU.
        ray: The address of a Ray cluster to spread examples over, or "local" to start one.
        progress: Show how the data was read, and a progress bar, on standard error.

    Raises:
        ValueError: For bad input, or a folder that holds a run with other settings.
    """
    # These bring in the file readers and the terminal library, which `import proattention` skips.
    from .._data import match_labels, read_examples
    from ._runner import run_study
    from ._terminal import Progress
    from ._text import text_study

    check_count("seed", -1 if seed is None else seed, least=0)
    for name, count in (("limit", limit), ("batch_size", batch_size), ("max_length", max_length)):
        check_count(name, count)
    limits, resources = _given(limits, Limits), _given(resources, Resources)
    chosen, rivals = check_attacks(attacks), check_baselines(baselines)
    defence = {"steps": steps, "step_size": step_size, "layers": layers}
    _check_defence(penalty, defence)
    named = isinstance(model, (str, os.PathLike))
    place = choose_device(device) if named or device is not None else None

    reading = {"split": split, "subset": subset, "encoding": encoding}
    dataset = read_examples(data, text_columns=text_columns, label_column=label_column, **reading)
    model, tokenizer = open_classifier(model, tokenizer)
    match = match_labels(dataset, model.config.id2label, label_map)

    with borrowed(model, place, penalty, **defence):
        batch_size = batch_size or default_batch_size(model.device)
        batcher = Batcher(batch_size, model.device)
        classifier = TextClassifier(model, tokenizer, match.groups, batcher, max_length)
        library = Library(resources, str(model.device))
        threats = [threat_of(attack, limits, library) for attack in chosen]
        study = text_study(classifier, match, threats, rivals, limit, int(seed), library.failures)
        folder = None if out is None else Path(out).expanduser()
        return run_study(study, folder, batch_size, ray, Progress(progress))


def _given(value: Any, kind: type) -> Any:
    if value is not None and not isinstance(value, kind):
        raise InputError(f"expected a proattention.attacks.text.{kind.__name__}; got {value!r}")
    return value or kind()


def _check_defence(penalty: PenaltyLike | Config | None, rest: Mapping[str, Any]) -> None:
    """Refuse bad settings before a model is downloaded."""
    given = {name: rest[name] for name in ("steps", "step_size") if rest[name] is not None}
    Config(None if isinstance(penalty, Config) else penalty, **given)
