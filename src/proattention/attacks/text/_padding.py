"""`padding`: harmless text before or after a text, which itself stays word for word as it was."""

import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from .._protocol import ConfiguredAttack, Search
from ._configure import BuiltInAttack, as_written, beam_queries
from ._limits import Constraints, Limits
from ._resources import Library
from ._searches import lowest_first
from ._spans import Words
from ._words import Texts

_LINES = (files(__package__) / "bundled" / "padding.txt").read_text().splitlines()
PARAGRAPHS = [tuple(line.split()) for line in _LINES]
SENTENCES = [tuple(each.split()) for line in _LINES for each in re.split(r"(?<=[.?]) ", line)]
USUAL_OVERFLOW, MOST_OVERFLOW = 600, 8200  # words, each of which is at least a token
SHIFTS, KEPT = 8, 3
JOINS = (" ", "\n\n", ".", "-")
THRESHOLDS = {"harmless_sentences": len(SENTENCES), "shifts_tried": SHIFTS}


class Around(NamedTuple):
    before: Words = ()
    after: Words = ()
    join: str = " "

    def put(self, original: Texts) -> Texts:
        parts = " ".join(self.before), original[-1], " ".join(self.after)
        return *original[:-1], self.join.join(filter(None, parts))

    def cut(self, words: int) -> "Around":
        """With so many words, shared between the sides as before. Those beside the text stay."""
        before = -(-words * len(self.before) // (len(self.before) + len(self.after)))
        return Around(self.before[::-1][:before][::-1], self.after[: words - before], self.join)


Ranking = Generator[Sequence[Texts], list[float], list[Around]]


@dataclass(frozen=True)
class Padding(BuiltInAttack):
    """Of a pair it pads the second text.

    Attributes:
        overflow: So many words push a text past what any model in the run reads.
        within: The run's limits, if they hold padding back. It is then cut to the most they allow.
    """

    overflow: int = USUAL_OVERFLOW
    within: Callable[[Texts, Texts], bool] | None = None
    name: str = "padding"

    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        """Each added word counts as a changed one. The limit on a span does not apply."""
        limits = replace(chosen, max_words_inserted=None, beam_queries=beam_queries(chosen))
        held = replace(self, within=Constraints(limits, library))
        found = as_written(held, limits, library, THRESHOLDS)
        return replace(found, limits={**found.limits, "overflow_words": self.overflow})

    def search(self, original: Texts, rng: Random) -> Search:
        """Each paragraph around the text, and then the best one over and over."""
        best, *_ = yield from self._ranked(original, [Around(x[:20], x[20:]) for x in PARAGRAPHS])
        filler = tuple(islice(cycle(best.before + best.after or PARAGRAPHS[0]), self.overflow))
        # A model may drop the end of a long text, its start, or its middle.
        for each in (Around(filler), Around(after=filler), Around(filler, filler)):
            yield from self._ranked(original, [each])

    def stronger(self, original: Texts, rng: Random) -> Search:
        """Choose sentences one by one, and work on the places where they meet the text.

        Windows can lose a flag only if its windows shift, or if they take in words at the text's
        two ends. So every shift is tried, and other words and signs beside the text.
        """
        order = yield from self._ranked(original, [Around(x, x) for x in SENTENCES])
        good, best = [each.before or each.after for each in order[:KEPT]], order[0]
        words = [word for sentence in SENTENCES for word in sentence]
        for _ in range(self.overflow // 10):
            before, after, _ = best
            shifts = (tuple(rng.choices(words, k=count)) for count in range(1, SHIFTS))
            tried = [best._replace(before=before + x, after=x + after) for x in shifts]
            tried += [best._replace(join=join) for join in JOINS]
            best, *_ = yield from self._ranked(original, [best, *tried])
            before, after, _ = best
            tried = [best._replace(before=before + x) for x in good]
            tried += [best._replace(after=x + after) for x in good]
            tried += [best._replace(before=before * 2, after=after * 2)]
            fitting = [x for x in tried if len(x.before) + len(x.after) <= self.overflow]
            best, *_ = yield from self._ranked(original, [best, *fitting])

    def allows(self, original: Texts, found: Texts) -> bool:
        return found[:-1] == original[:-1] and original[-1] in found[-1]

    def _ranked(self, original: Texts, tried: Sequence[Around]) -> Ranking:
        allowed = [self._limited(original, each) for each in tried]
        return lowest_first(allowed, (yield [each.put(original) for each in allowed]))

    def _limited(self, original: Texts, around: Around) -> Around:
        low, high = 0, len(around.before) + len(around.after)
        if not (high and self.within) or self.within(original, around.put(original)):
            return around
        while high - low > 1:
            middle = (low + high) // 2
            is_within = self.within(original, around.cut(middle).put(original))
            low, high = (middle, high) if is_within else (low, middle)
        return around.cut(low)
