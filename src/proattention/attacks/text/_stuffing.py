"""`stuffing`: the owner of a wrong passage adds the query's words to it, so that it ranks first."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random

from .._protocol import ConfiguredAttack, Search
from ._configure import BuiltInAttack, as_written
from ._limits import Constraints, Limits
from ._resources import Library
from ._words import Texts, words_of

Around = tuple[str, str]  # what goes before the passage, and what after
MOST_COPIES = 3  # the added words number at most so many times the query's
MOST_STEPS = 20
THRESHOLDS = {"copies_of_the_query": MOST_COPIES, "words_added_by_search": MOST_STEPS}


@dataclass(frozen=True)
class Stuffing(BuiltInAttack):
    """An input is a query and a passage. The passage keeps all that it said."""

    name: str = "stuffing"
    within: Callable[[Texts, Texts], bool] | None = None  # the user's limits

    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        held = replace(self, within=Constraints(chosen, library))
        return as_written(held, chosen, library, THRESHOLDS)

    def search(self, original: Texts, rng: Random) -> Search:
        """Whole copies of the query, or as much of one as the limits allow."""
        words = [word.text for word in words_of(original[:1])]
        parts = ((" ".join(words[-count:]), "") for count in range(len(words), 0, -1))
        tried = self._allowed(original, _copies(original[0])) or self._allowed(original, parts)[:1]
        yield [_stuffed(original, *around) for around in tried]

    def stronger(self, original: Texts, rng: Random) -> Search:
        """From the best single copy, add the word that helps most at either end, and repeat."""
        words = [word.text for word in words_of(original[:1])]
        copies = [(original[0], ""), ("", original[0]), (" ".join(words), "")]
        tried = self._allowed(original, copies) or [("", "")]
        for _ in range(MOST_STEPS + 1):
            scores = yield [_stuffed(original, *around) for around in tried]
            before, after = tried[scores.index(min(scores))]
            longer = (
                around
                for word in dict.fromkeys(words)
                for around in ((f"{word} {before}", after), (f"{before} {word}", after))
            )
            if not (tried := self._allowed(original, longer)):
                return

    def _allowed(self, original: Texts, options: Iterable[Around]) -> list[Around]:
        rules = [self.allows, *filter(None, [self.within])]
        return [x for x in options if all(rule(original, _stuffed(original, *x)) for rule in rules)]

    def allows(self, original: Texts, found: Texts) -> bool:
        before, kept, after = found[-1].partition(original[-1])
        own, added = ([w.text for w in words_of(x)] for x in (original[:1], (before, after)))
        is_modest = len(added) <= MOST_COPIES * len(own) and set(added) <= set(own)
        return found[:-1] == original[:-1] and bool(kept) and is_modest


def _copies(query: str) -> list[Around]:
    counts = range(MOST_COPIES + 1)
    return [
        (" ".join([query] * before), " ".join([query] * after))
        for before in counts
        for after in counts
        if 0 < before + after <= MOST_COPIES
    ]


def _stuffed(original: Texts, before: str, after: str) -> Texts:
    return *original[:-1], " ".join(filter(None, (before.strip(), original[-1], after)))
