"""Checks for masked gradients (Athalye et al. 2018; Carlini et al. 2019).

Each asks of the examples that survived the direct gradient attacks: did something that should be
no stronger break them?
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from ..._reports.budgets import Budget
from ..._reports.findings import Finding, about_check
from ..._reports.records import PLAIN, Attempt, ExampleRecord, fooled
from ..._support.files import Record
from ...attacks._protocol import DIRECT
from ...defences._target import EXACT
from .plan import NO_GRADIENT, ONE_STEP, Gradients, SearchPlan
from .trial import worst_of

TOLERATED_SHARE = 0.02  # of the examples, and at least one: attacks differ a little by chance
CHECKS = ("gradient", "unbounded", "transfer", "other gradients", "one step", "no gradient")


def at_budget(record: ExampleRecord, budget: Budget | None) -> ExampleRecord:
    """A record, had the run stopped at this budget. An attempt without one always counts."""
    most = budget.value if budget else 0
    kept = record | {"attempts": [a for a in record["attempts"] if a.get("budget", 0) <= most]}
    return kept | {"worst": {name: worst_of(kept, name) for name in record["clean"]}}


def run_checks(
    plan: SearchPlan, gradients: Gradients, records: Iterable[ExampleRecord]
) -> list[Record]:
    """Each check on each model, at the budget where it finds most."""
    if not plan.white_box:
        return []
    tried: Counter[tuple[str, Budget, str]] = Counter()
    failed, total = tried.copy(), 0
    for record in records:
        total += 1
        for budget in plan.budgets:
            seen = at_budget(record, budget)
            for name in filter(partial(plan.survived_gradients, seen), gradients):
                for check, passed in _tried_on(plan, seen, name):
                    tried[name, budget, check] += 1
                    failed[name, budget, check] += not passed
    checks = []
    for name in gradients:
        for check in _applicable(plan, name, gradients):
            budgets = plan.budgets[-1:] if check in ("gradient", "unbounded") else plan.budgets
            key = max(((name, budget, check) for budget in budgets), key=failed.__getitem__)
            checks.append(_describe(*key, failed[key], tried[key], total))
    return checks


def _applicable(plan: SearchPlan, defence: str, gradients: Gradients) -> list[str]:
    absent = {
        "transfer": defence == PLAIN,
        "other gradients": "detached" not in gradients[defence],
        "one step": ONE_STEP not in plan.probes,
    }
    return [check for check in CHECKS if not absent.get(check)]


def _tried_on(plan: SearchPlan, record: ExampleRecord, name: str) -> Iterable[tuple[str, bool]]:
    """The checks that were tried on a survivor, and whether it passed each."""
    passed = dict(record.get("checks", {}).get(name, {}))
    white_box = {attack.name for attack in plan.white_box}
    for attempt in record["attempts"]:
        if check := _check_made_by(attempt, name, white_box):
            passed[check] = passed.get(check, True) and not fooled(attempt, name)
    return passed.items()


def _check_made_by(attempt: Attempt, name: str, white_box: set[str]) -> str | None:
    if attempt["target"] != name:
        from_plain = (attempt["target"], attempt["search"]) == (PLAIN, DIRECT)
        return "transfer" if from_plain and attempt["attack"] in white_box else None
    if attempt["attack"] in white_box and attempt["gradient"] != EXACT:
        return "other gradients"
    return {ONE_STEP.name: "one step", NO_GRADIENT.name: "no gradient"}.get(attempt["attack"])


def _describe(
    defence: str, budget: Budget, check: str, failed: int, tried: int, total: int
) -> Record:
    passed = failed <= max(1, TOLERATED_SHARE * total) if tried else None
    counts = {"failed": failed, "tried": tried, "passed": passed}
    return {"check": check, "defence": defence, **budget.columns(), **counts}


def masked_gradients(checks: Sequence[Record]) -> Iterator[Finding]:
    for name in dict.fromkeys(check["defence"] for check in checks):
        if failed := [c for c in checks if c["defence"] == name and c["passed"] is False]:
            code = "plain_masked" if name == PLAIN else "masked"
            yield Finding(code, defence=name, checks=list(map(about_check, failed)))
