"""Runs with several budgets: how budgets are written, and the figures at each of them."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from .._errors import InputError
from . import _verdicts
from ._tally import CLEAN, WORST, Tally
from ._task import ROBUST, Record

MOST_BUDGETS = 32


class Budget(NamedTuple):
    value: float
    label: str

    def columns(self) -> Record:
        """How a row of the report, or an attempt, says which budget it is for."""
        return {"budget": self.value, "budget_label": self.label}


def parse_budgets(given: Any) -> list[Budget]:
    """Read "4/255", "10%", 0.1, or several in a list or between commas. Smallest first."""
    several = given.split(",") if isinstance(given, str) else given
    items = list(several) if isinstance(several, Iterable) else [several]
    if isinstance(given, str) and any(item.isdecimal() and item[0] == "0" for item in items[1:]):
        raise InputError(f"write epsilon with a decimal point, such as 0.03; got {given!r}")
    if not isinstance(given, str):
        nested = (parse_budgets(x) if isinstance(x, str) else [_budget(x)] for x in items)
        budgets = [budget for group in nested for budget in group]
    else:
        budgets = list(map(_budget, items))
    distinct = sorted({budget.value: budget for budget in budgets}.values())
    if not 0 < len(distinct) <= MOST_BUDGETS:
        raise InputError(f"give from 1 to {MOST_BUDGETS} values of epsilon; got {len(distinct)}")
    return distinct


def _budget(given: Any) -> Budget:
    value, label = math.nan, ""
    if isinstance(given, Real) and not isinstance(given, bool):
        value, label = float(given), f"{float(given):g}"
    elif isinstance(given, str):
        label = "".join(given.split())
        above, slash, below = label.replace("%", "/100").partition("/")
        try:
            value = float(above) / float(below if slash else 1)
        except (ValueError, ZeroDivisionError):
            value = math.nan
    if not 0 < value < math.inf:
        raise InputError(
            f"epsilon must be a number above 0, such as 4/255, 0.03 or 10%; got {given!r:.60}"
        )
    return Budget(value, label)


def figures(tallies: Mapping[Budget, Tally]) -> Record:
    """The headline, results, verdicts and curves. The largest budget has the headline."""
    budgets = sorted(tallies)
    first = tallies[budgets[0]]
    results = [row for row in first.results() if row["attack"] == CLEAN]
    for budget in budgets:
        rows = tallies[budget].results()
        results += [row | budget.columns() for row in rows if row["attack"] != CLEAN]
    verdicts = [
        verdict | budget.columns()
        for budget in reversed(budgets)
        for verdict in _verdicts.verdicts(tallies[budget], f" at {budget.label}")
        if verdict["attack"] != CLEAN
    ]
    verdicts += [verdict for verdict in _verdicts.verdicts(first) if verdict["attack"] == CLEAN]
    curves = [
        {"defence": name, "unit": first.unit, "points": _points(results, name)}
        for name in first.defences
    ]
    return {
        "headline": _headline(verdicts),
        "results": results,
        "verdicts": verdicts,
        "budget_curves": curves if first.attacks else [],
    }


def _points(results: list[Record], defence: str) -> list[Record]:
    return [
        {"budget": row.get("budget", 0), "budget_label": row.get("budget_label", "0")}
        | {key: row[key] for key in ("accuracy", "low", "high")}
        for row in results
        if row["defence"] == defence and row["attack"] in (CLEAN, WORST)
    ]


def _headline(verdicts: list[Record]) -> str:
    """Where the verdict is another at a smaller budget, the headline must not hide that."""
    first = verdicts[0]
    if first["attack"] == CLEAN:
        return _verdicts.headline(verdicts, [])
    others: dict[str, list[str]] = {}
    for verdict in reversed(verdicts):
        if (verdict["attack"], verdict["defence"]) == (WORST, ROBUST):
            others.setdefault(verdict["verdict"], []).append(verdict["budget_label"])
    del others[first["verdict"]]
    return first["sentence"] + "".join(
        f" At {', '.join(labels)} it {_verdicts.as_verb(verdict)}."
        for verdict, labels in others.items()
    )
