"""From an image run's records to its figures and warnings."""

from collections.abc import Iterable, Iterator

from ..._data import LabelMatch, doubt_labels
from .. import _verdicts
from .._budgets import figures
from .._tally import CLEAN, WORST, Layout, Tally
from .._task import Read, Record
from ._checks import at_budget, masking_warnings, run_checks
from ._plan import Plan
from ._trial import worst_of


class ImageTally(Tally):
    """An example is attacked at each budget until it falls, so its attempts add up."""

    def __init__(self, layout: Layout, records: Iterable[Record]) -> None:
        def with_worst(record: Record) -> Record:
            return record | {"worst": {name: worst_of(record, name) for name in layout.defences}}

        super().__init__(layout, map(with_worst, records))

    def _effort(self, defence: str, attack: str) -> Record:
        right, queries = self.correct(defence, CLEAN), self._efforts[defence, attack]["queries"]
        return super()._effort(defence, attack) | {
            "success_rate": 1 - self.correct(defence, attack) / right if right else None,
            "queries": queries / self.n,
        }


def summarise(plan: Plan, layout: Layout, match: LabelMatch, read: Read) -> Record:
    tallies = {
        budget: ImageTally(layout, (at_budget(record, budget) for record in read()))
        for budget in plan.budgets
    }
    if tallies:
        content, (first, *_), (*_, last) = figures(tallies), tallies.values(), tallies.values()
    else:
        first = last = ImageTally(layout, read())
        verdicts = _verdicts.verdicts(first)
        content = {
            "headline": verdicts[0]["sentence"]
            if plan.threats
            else _verdicts.headline(verdicts, []),
            "results": first.results(),
            "verdicts": verdicts,
            "budget_curves": [],
        }
    checks = run_checks(plan, layout.defences, read())
    warnings = [
        *filter(None, [doubt_labels(match, last.targets, last.plain_guesses)]),
        *masking_warnings(checks),
        *_about_attempts(last),
        *(text for budget in plan.budgets for text in _about_search(tallies[budget], budget.label)),
        *_verdicts.about_room(first, "A smaller --epsilon" if tallies else "A weaker attack"),
    ]
    return content | {"warnings": warnings, "checks": checks}


def _about_attempts(tally: Tally) -> Iterator[str]:
    for name, count in (+tally.rejected).items():
        yield f"{name} went outside its limits {count:,} times. Its images were clipped to them."
    for name in tally.defences:
        yield from _verdicts.about_answers(tally, name)


def _about_search(tally: Tally, budget: str) -> Iterator[str]:
    """Warn where the named attacks alone were far from the worst case."""
    gaps = [
        f"{name} {worst / tally.n:.1%} against {direct / tally.n:.1%}"
        for name in tally.defences
        if (direct := min(tally.correct(name, attack) for attack in tally.attacks))
        > (worst := tally.correct(name, WORST)) + max(1, 0.02 * tally.n)
    ]
    if gaps:
        yield (
            f"At {budget}, stronger searches and pooled images beat the direct attack "
            f"({'; '.join(gaps)}). The direct figures overstate robustness."
        )
