"""Follow one input through the attention layers of the plain model and of the defended one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from .._adapters.probes import Observation, watching
from .._config import SETTING_NAMES, Config, Selector
from .._ops.call import table_of
from .._ops.estimator import normalise
from .._reports.records import PLAIN
from .._settings import Settings
from .._support.errors import InputError
from .._support.files import Record
from ..defences._attention import ProAttention
from ..defences._stack import temporarily_defended
from ..defences._status import status
from ._objective import reweight

# A layer's weights as its softmax gives them, after temperature and damping, and after the steps.
STAGES = ("softmax", "tempered", "reweighted")
# Each is the difference between two of those stages.
EFFECTS = {
    "in_all": ("softmax", "reweighted"),
    "by_tempering": ("softmax", "tempered"),
    "by_reweighting": ("tempered", "reweighted"),
}


def trace_layers(
    model: nn.Module, run: Callable[[], object], keys: range, shows: Callable[[str], bool]
) -> Record:
    """The figures of each layer that `shows` picks and that attends over so many tokens."""
    rows = status(model)
    shown = {row.index for row in rows if shows(row.name)}
    own: dict[Selector, Record] = {
        row.index: {name: getattr(row.settings, name) for name in SETTING_NAMES}
        for row in rows.reached
    }
    # Zero steps change nothing, and let the layers that the defence leaves alone be watched too.
    plain = _watch(model, Config(steps=0), run, shown, keys)
    robust = _watch(model, Config(steps=0, overrides=own), run, shown, keys)
    if not robust:
        raise InputError(
            f"no attention layer of {type(model).__name__} attends over all the input's tokens or "
            "patches at once, so there is nothing that explain can lay over the input"
        )
    # A model that drops or merges tokens on its way has layers over fewer of them.
    counts = {row: len(figures["stages"]["softmax"]) for row, figures in robust.items()}
    robust = {row: robust[row] for row, count in counts.items() if count == counts[min(counts)]}
    layers = [
        {"index": row, "name": rows[row].name, PLAIN: plain[row]["stages"]["softmax"], **figures}
        for row, figures in sorted(robust.items())
    ]
    return {"layers": layers, "layers_left_out": [r.name for r in rows if r.index not in robust]}


def _watch(
    model: nn.Module, config: Config, run: Callable[[], object], shown: set[int], keys: range
) -> dict[int, Record]:
    calls: dict[int, list[Record | None]] = {}

    def look(seen: Observation) -> None:
        fits = seen.row in shown and _is_self_attention(seen, keys)
        calls.setdefault(seen.row, []).append(_figures(seen) if fits else None)

    with (
        temporarily_defended(model, [ProAttention(config)]),
        watching(model, look),
        torch.no_grad(),
    ):
        run()
    # A layer that is called several times sees a part of the input in each.
    return {row: first for row, (first, *more) in calls.items() if first and not more}


def _is_self_attention(seen: Observation, keys: range) -> bool:
    shape = seen.plain.shape
    return seen.targets is None and shape[-1] == shape[-2] and shape[-1] in keys


def _figures(seen: Observation) -> Record:
    settings = seen.settings
    assert isinstance(settings, Settings)
    tempered, table = normalise(seen.weights), table_of(settings, seen.values)
    reweighted, objective = reweight(
        tempered, seen.values, table, settings.steps, settings.function
    )
    stages = dict(zip(STAGES, (normalise(seen.plain), tempered, reweighted), strict=True))
    gains = np.atleast_1d(settings.output_gain).tolist()
    return {
        "stages": {name: _received(weights) for name, weights in stages.items()},
        "moved": {
            effect: float((stages[before] - stages[after]).abs().sum(-1).mean() / 2)
            for effect, (before, after) in EFFECTS.items()
        },
        "output_gain": [min(gains), max(gains)],
        "objective": objective,
    }


def _received(weights: Tensor) -> list[float]:
    """Each key's share of the attention, over all heads and queries."""
    return normalise(weights.flatten(0, -2).sum(0)).tolist()
