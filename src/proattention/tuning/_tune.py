"""`tune`: fit a defence's few numbers, so that it helps this model on this data."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import torch

from .._reports.budgets import Epsilon
from .._runs.request import read_request
from .._support.errors import InputError
from ..attacks._registry import AttackLike
from ..attacks.text import Limits, Resources
from ..defences._repair.defence import Repair
from ._outcome import TunedConfig, TunedRepair, warn_about
from ._problem import Goal

USUAL_MINUTES = 15.0


def tune(
    model: Any,
    data: Any,
    attacks: AttackLike | Iterable[AttackLike] | None = None,
    *,
    defence: str | Repair | None = None,
    attacker: str = "worst",
    max_clean_loss: float = 1.0,
    minutes: float | None = None,
    descent_steps: int | None = None,
    holdout: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    report: bool = True,
    epsilon: Epsilon | None = None,
    norm: str | None = None,
    attack_steps: int | None = None,
    restarts: int | None = None,
    max_queries: int | None = None,
    patch_size: int | None = None,
    severity: int | None = None,
    limits: Limits | None = None,
    resources: Resources | None = None,
    fast: bool = False,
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
    batch_size: int | None = None,
    device: str | torch.device | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> TunedConfig | TunedRepair:
    """Fit the defence's settings to a classifier, and measure them on rows that they never saw.

    The weights stay frozen, and the model is handed back as it came: pass the result to
    `robustify`. If no attention beats the plain model, the result is plain attention (0 steps).

    Args:
        model, data, attacks: As in `evaluate`, for texts, images or a graph.
        defence: "attention", the default, or for a text classifier "repair" or a `Repair` to start
            from. Repair learns the words of your rows, and its odds are chosen.
        attacker: Whom to resist: "worst", "direct" or "transfer", as in `evaluate`'s report.
        max_clean_loss: The most clean accuracy to give up on the validation rows, in points.
        minutes: The time for fitting and choosing, 15 by default. The report comes on top.
        descent_steps: Fit for this many steps instead, so that the run can be repeated exactly.
        holdout: The rows for the closing report: those of `evaluate(limit=holdout, seed=seed)`.
            By default 35% of the rows, and at most 300.
        limit: The most rows to use in all, drawn at random.
        seed: Decides the splits, the attacks and the search.
        out: A folder for the settings and the report. The same call resumes there.
        report: False skips the closing report, and then nothing is measured.

    The other arguments are those of `evaluate`.

    Returns:
        A `Config` or a `Repair` that also has `helps`, `summary` and `report`.

    Raises:
        ValueError: For bad input, or a folder that holds a run with other settings.

    Warns:
        UndefendedWarning: Unless the held-out rows show a gain, in the worst case too, and
            under an attack that searches.
        UserWarning: If they lose more clean accuracy than `max_clean_loss`.
    """
    # The rows are read for fitting, and again for the report.
    request = read_request(tune, locals() | {"data": list(data) if _is_stream(data) else data})
    # This brings in the terminal library and the readers, which `import proattention` skips.
    from ._run import run

    if minutes is not None and descent_steps is not None:
        raise InputError("give either minutes or descent_steps, not both")
    goal = Goal(
        attacker, float(max_clean_loss), None if descent_steps else float(minutes or USUAL_MINUTES),
        descent_steps and int(descent_steps), holdout and int(holdout), request.seed,
    )  # fmt: skip
    tuned = run(request, goal, report, ray, progress)
    warn_about(tuned)
    return tuned


def _is_stream(data: object) -> bool:
    """Whether a second reading may give no rows, or give them in another order.

    A Hugging Face stream repeats its order, and a list would lose the names of its classes.
    """
    indexed = isinstance(data, Sized) and hasattr(data, "__getitem__")
    return isinstance(data, Iterable) and not indexed and not hasattr(data, "features")
