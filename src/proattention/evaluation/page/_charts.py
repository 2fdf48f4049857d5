"""Geometry for the charts. Positions are percentages, so a chart fits any width."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Entry = Mapping[str, Any]


@dataclass(frozen=True)
class GainChart:
    """Gains by attack, on an axis from -`reach` to `reach`."""

    reach: float
    groups: dict[str, list[Entry]]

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


def by_attack(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group entries from the mildest attacker to the strongest."""
    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: _strength(entry["attack"])):
        groups.setdefault(entry["attack"], []).append(entry)
    return groups


def _strength(attack: str) -> int:
    return {"clean": 0, "worst": 3}.get(attack, 1 if attack.endswith("/transfer") else 2)


def gain_chart(verdicts: Sequence[Entry]) -> GainChart:
    widest = max((abs(v[key]) for v in verdicts for key in ("low", "gain", "high")), default=0)
    reach = next((r for r in (0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8) if r >= widest), 1.0)
    groups = by_attack(verdicts)
    return GainChart(
        reach, {key: groups[key] for key in sorted(groups, key=_strength, reverse=True)}
    )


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
    drawn = []
    for curve in curves:
        line, high, low = (_steps(curve["points"], key, end) for key in ("accuracy", "high", "low"))
        drawn.append(
            Curve(curve["defence"], " ".join(line), " ".join(high + low[::-1]), curve["points"])
        )
    return BudgetChart(unit, ticks, drawn)


def _tick_step(largest: float, *, whole: bool) -> float:
    """The smallest round step that reaches `largest` in at most 8 ticks."""
    power = 10.0 ** math.floor(math.log10(largest / 8))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if 8 * factor * power >= largest)
    return max(step, 1) if whole else step


def _steps(points: Sequence[Entry], key: str, end: float) -> list[str]:
    edges = [100 * point["budget"] / end for point in points] + [100]
    return [
        f"{x:.2f},{100 - 100 * point[key]:.2f}"
        for index, point in enumerate(points)
        for x in edges[index : index + 2]
    ]
