"""An explanation as one HTML page, in the report's style."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._reports.page.render import render_page
from .._reports.records import PLAIN
from .._support.files import Record
from .._support.kinds import IMAGES
from .._support.marks import mark_hidden
from ._sentences import NO_EVIDENCE, has_edited_share
from ._subject import ATTACKED, ORIGINAL
from ._trace import EFFECTS

SHADES = 5
_FULL_SHADE_AT = (1.1, 1.25, 1.5, 2, 4, 8)  # factors
_NO_ATTENTION = 1e-12


class HeatCell(NamedTuple):
    token: str
    edited: bool
    factor: float  # by which its attention is multiplied
    shade: int  # from -SHADES to SHADES


def render_explanation(content: Record, verdict: str) -> str:
    inputs = content["inputs"]
    layers = [layer for input in inputs.values() for layer in input["layers"]]
    tempered = any(layer["stages"]["softmax"] != layer["stages"]["tempered"] for layer in layers)
    full = _full_shade([factor for layer in layers for factor in _factors(layer, "in_all")])
    maps = {
        effect: {name: list(_heat_map(input, effect, full)) for name, input in inputs.items()}
        for effect in (EFFECTS if tempered else ["in_all"])
    }
    reach = _reach([share for layer in layers for share in layer["edited_share"].values()])
    return render_page(
        "explanation.html",
        __package__,
        content=content,
        inputs=inputs,
        verdict=verdict,
        no_evidence=NO_EVIDENCE,
        tempered=tempered,
        gained=any(layer["output_gain"] != [1, 1] for layer in layers),
        maps=maps,
        full_shade=full,
        shades=SHADES,
        reach=reach if has_edited_share(inputs) else None,
        ticks=[f"{25 * quarter * reach:g}" for quarter in range(5)],
        drift=list(_drift(inputs)) if content["task"] == IMAGES and ATTACKED in inputs else [],
        curve=_curve,
        mark_hidden=mark_hidden,
    )


def _factors(layer: Record, effect: str) -> list[float]:
    before, after = (layer["stages"][stage] for stage in EFFECTS[effect])
    return [(b + _NO_ATTENTION) / (a + _NO_ATTENTION) for a, b in zip(before, after, strict=True)]


def _full_shade(factors: Sequence[float]) -> float:
    """The least of some round factors that all but a fiftieth of the tokens stay within."""
    sizes = sorted(max(factor, 1 / factor) for factor in factors) or [1]
    usual = sizes[len(sizes) * 49 // 50]
    return next((full for full in _FULL_SHADE_AT if full >= usual), _FULL_SHADE_AT[-1])


def _heat_map(input: Record, effect: str, full: float) -> Iterator[tuple[Record, list[HeatCell]]]:
    def shade(factor: float) -> int:
        return round(SHADES * min(max(math.log(factor, full), -1), 1))

    for layer in input["layers"]:
        tokens = zip(input["tokens"], input["edited"], _factors(layer, effect), strict=True)
        cells = [HeatCell(token, edit, factor, shade(factor)) for token, edit, factor in tokens]
        yield layer, cells


def _reach(shares: Sequence[float]) -> float:
    """Where the axis ends, so that its quarters are round."""
    most = max(shares, default=0)
    return next((end for end in (0.02, 0.04, 0.08, 0.2, 0.4, 0.6, 0.8) if end >= most), 1)


def _drift(inputs: Record) -> Iterator[tuple[Record, float, float]]:
    """For each layer, how much attention the attack moves in the plain and the defended model."""

    def moved(before: Sequence[float], after: Sequence[float]) -> float:
        return sum(abs(a - b) for a, b in zip(before, after, strict=True)) / 2

    for old, new in zip(inputs[ORIGINAL]["layers"], inputs[ATTACKED]["layers"], strict=True):
        robust = moved(old["stages"]["reweighted"], new["stages"]["reweighted"])
        yield old, moved(old[PLAIN], new[PLAIN]), robust


def _curve(objective: Sequence[float]) -> str:
    """Points in a box of 100 by 20, which the first value and the least one span."""
    drop, steps = objective[0] - min(objective) or 1, max(len(objective) - 1, 1)
    points = ((100 * k / steps, 20 * (objective[0] - v) / drop) for k, v in enumerate(objective))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
