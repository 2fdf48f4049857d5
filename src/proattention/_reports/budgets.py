"""A budget is the largest change that an attack may make. This reads how people write one."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from .._support.errors import InputError

MOST_BUDGETS = 32
Epsilon = float | str | Iterable[float | str]


class Budget(NamedTuple):
    value: float
    label: str

    def columns(self) -> Any:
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
