"""Geometry for the charts. Positions are percentages, so a chart fits any width."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Entry = Mapping[str, Any]
# Entries by attack and budget; the budget's label is "" where there is none.
Groups = dict[tuple[str, str], list[Entry]]


@dataclass(frozen=True)
class GainChart:
    """Gains by attack, on an axis from -`reach` to `reach`."""

    reach: float
    groups: Groups

    def at(self, gain: float) -> float:
        return round(50 + 50 * gain / self.reach, 2)


@dataclass(frozen=True)
class Curve:
    """One model's accuracy against budget, as SVG points in a box of 100 by 100."""

    defence: str
    line: str
    band: str
    points: Sequence[Entry]


@dataclass(frozen=True)
class BudgetChart:
    unit: str
    ticks: list[tuple[float, str]]
    curves: list[Curve]


def by_attack(entries: Iterable[Entry], *, strongest_first: bool = False) -> Groups:
    """Group entries from the mildest attacker to the strongest, or the other way."""
    groups: Groups = {}
    for entry in sorted(
        entries, key=lambda e: (e.get("budget", 0), _strength(e["attack"])), reverse=strongest_first
    ):
        groups.setdefault((entry["attack"], entry.get("budget_label", "")), []).append(entry)
    return groups


def _strength(attack: str) -> int:
    _, slash, kind = attack.rpartition("/")
    return {"clean": 0, "/transfer": 1, "/worst": 3, "worst": 4, "certified": 5}.get(
        slash + kind, 2
    )


def gain_chart(verdicts: Sequence[Entry]) -> GainChart:
    widest = max((abs(v[key]) for v in verdicts for key in ("low", "gain", "high")), default=0)
    reach = next((r for r in (0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8) if r >= widest), 1.0)
    return GainChart(reach, by_attack(verdicts, strongest_first=True))


def budget_charts(curves: Iterable[Entry]) -> list[BudgetChart]:
    by_unit: dict[str, list[Entry]] = {}
    for curve in curves:
        if curve["points"]:
            by_unit.setdefault(curve["unit"], []).append(curve)
    return [_budget_chart(unit, members) for unit, members in by_unit.items()]


def _budget_chart(unit: str, curves: list[Entry]) -> BudgetChart:
    budgets = [point["budget"] for curve in curves for point in curve["points"]]
    step = _tick_step(max(budgets) or 1, whole=all(budget % 1 == 0 for budget in budgets))
    # The axis runs past the last budget, so that the last step has a width.
    end = max(budgets) + step / 2
    ticks = [(100 * i * step / end, f"{i * step:g}") for i in range(int(end / step) + 1)]
    draw = _steps
    if "budget_label" in curves[0]["points"][0]:  # measured at these budgets and nowhere between
        draw, end = _line, 1.04 * max(budgets)
        ticks = _spaced([(100 * p["budget"] / end, p["budget_label"]) for p in curves[0]["points"]])
    drawn = []
    for curve in curves:
        line, high, low = (draw(curve["points"], key, end) for key in ("accuracy", "high", "low"))
        drawn.append(
            Curve(curve["defence"], " ".join(line), " ".join(high + low[::-1]), curve["points"])
        )
    return BudgetChart(unit, ticks, drawn)


def _tick_step(largest: float, *, whole: bool) -> float:
    """The smallest round step that reaches `largest` in at most 8 ticks."""
    power = 10.0 ** math.floor(math.log10(largest / 8))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if 8 * factor * power >= largest)
    return max(step, 1) if whole else step


def _spaced(ticks: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """Leave out the labels that would run into the one before."""
    kept = ticks[:1]
    for tick in ticks[1:]:
        if tick[0] - kept[-1][0] >= 11:
            kept.append(tick)
    return kept


def _line(points: Sequence[Entry], key: str, end: float) -> list[str]:
    return [f"{100 * p['budget'] / end:.2f},{100 - 100 * p[key]:.2f}" for p in points]


def _steps(points: Sequence[Entry], key: str, end: float) -> list[str]:
    edges = [100 * point["budget"] / end for point in points] + [100]
    return [
        f"{x:.2f},{100 - 100 * point[key]:.2f}"
        for index, point in enumerate(points)
        for x in edges[index : index + 2]
    ]
