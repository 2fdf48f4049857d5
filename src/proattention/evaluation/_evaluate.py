"""`evaluate`: the plain and the defended model side by side, under attack."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .._config import Config, Selectors
from .._penalties import PerHead
from .._settings import PenaltyLike
from ..attacks._checks import check_count
from ..attacks.text import Limits, Resources
from ..attacks.text._published import AttackLike
from ._baselines import Baselines
from ._domains import given_options, open_study
from ._report import Report
from ._request import Request

Epsilon = float | str | Iterable[float | str]
_COUNTS = ("max_length", "max_queries", "attack_steps", "restarts")


def evaluate(
    model: Any,
    data: Any,
    attacks: AttackLike | Iterable[AttackLike] | None = None,
    *,
    penalty: PenaltyLike | Config | None = None,
    steps: int | None = None,
    step_size: PerHead | None = None,
    layers: Selectors | None = None,
    baselines: Baselines = (),
    epsilon: Epsilon | None = None,
    attack_steps: int | None = None,
    restarts: int | None = None,
    max_queries: int | None = None,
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
    # These bring in the terminal library, which `import proattention` skips.
    from ._runner import run_study
    from ._terminal import Progress

    # `_domains` says which of these belong to which kind of input.
    options = given_options(
        {
            "epsilon": epsilon,
            "attack_steps": attack_steps,
            "restarts": restarts,
            "max_queries": max_queries,
            "limits": limits,
            "resources": resources,
            "text_columns": text_columns,
            "label_column": label_column,
            "label_map": label_map,
            "split": split,
            "subset": subset,
            "encoding": encoding,
            "tokenizer": tokenizer,
            "max_length": max_length,
        }
    )
    check_count("seed", -1 if seed is None else seed, least=0)
    counts = {"limit": limit, "batch_size": batch_size} | {n: options.get(n) for n in _COUNTS}
    for name, count in counts.items():
        check_count(name, count)
    defence = {"steps": steps, "step_size": step_size, "layers": layers}
    _check_defence(penalty, defence)
    request = Request(
        model, data, attacks, baselines, penalty, defence, limit, int(seed), batch_size, device,
        options,
    )  # fmt: skip
    with open_study(request) as study:
        folder = None if out is None else Path(out).expanduser()
        return run_study(study, folder, ray, Progress(progress))


def _check_defence(penalty: PenaltyLike | Config | None, rest: Mapping[str, Any]) -> None:
    """Refuse bad settings before a model is downloaded."""
    given = {name: rest[name] for name in ("steps", "step_size") if rest[name] is not None}
    Config(None if isinstance(penalty, Config) else penalty, **given)
