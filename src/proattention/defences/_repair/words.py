"""For each word, the words that it may have been before a typo or a swap for a synonym.

A word as written has the weight 1. A source's weight is the odds of that change, times how much
more frequent the source is, times how much better it fits between the two neighbouring words.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from ..._models.mixing import WIDTH
from ..._models.reading import Choices, Edit, Mixture, Reading
from ...attacks.text._recipe import STOP_WORDS
from ...attacks.text._words import match_case
from .lexicon import LONGEST, WORDS_KEPT, Lexicon, cost_of
from .scope import blank_foreign, blank_verbatim

UNKNOWN = cost_of(1e-13)  # of a word that the lexicon lacks
SHORTEST = 3
# Frequencies count for less than in full, since an attacker does not draw its edits at random.
TYPO_POWER, CONTEXT_POWER = 0.5, 0.7
THESAURUS_ODDS = (1.0, 0.2, 1.0)  # neighbours, WordNet, whose senses are looser, and the user's
LEAST_SHARE, LEAST_BEFORE_CONTEXT = 0.03, 0.003  # of the likeliest word's weight
# An unknown word with a capital is a name, unless one typo makes it of a word this frequent.
NOT_A_NAME = {4: cost_of(5e-5), 5: cost_of(1e-5), 6: cost_of(2e-6), 7: cost_of(3e-7)}

SHORT_NAME, LONG_NAME = 5, 7  # letters; a longer name is seldom one typo from a common word
LOST_APOSTROPHE = 30  # times as likely as another typo

_WORD = re.compile(
    r"""(?<![\w@#$\\])(?<!\w['\u2019])
    [A-Za-z]++(?:['\u2019](?![sS]\b)[A-Za-z]++)*+
    (?![\w\u0300-\u036f])""",
    re.VERBOSE,
)
_PREFIX = re.compile(r"^[ie](?=[A-Z][a-z])")
_HUMPS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

Sources = tuple[tuple[str, float], ...]  # words and their costs, the cheapest first


class WordReader:
    def __init__(
        self, lexicon: Lexicon, typo: float, synonym: float, keep: float, soft: bool
    ) -> None:
        self.lexicon, self.costs, self.soft = lexicon, lexicon.costs, soft
        self.typo, self.synonym, self.keep = typo, synonym, keep
        self.choices = lru_cache(WORDS_KEPT // 10)(self._choices)
        self._sources = lru_cache(WORDS_KEPT)(self._sources_of)

    def __call__(self, text: Reading) -> Reading:
        shown = blank_foreign(blank_verbatim(text), self.lexicon, by_unknown_words=True)
        words = list(_WORD.finditer(shown))
        edits, mixtures, shift = [], [], 0
        for index, word in enumerate(words):
            written, (start, end) = word[0], word.span()
            if len(written) > LONGEST or not self._sources(written):
                continue
            left = _beside(words[index - 1], shown[words[index - 1].end() : start]) if index else ""
            after = words[index + 1 : index + 2]
            right = _beside(after[0], shown[end : after[0].start()]) if after else ""
            choices = self.choices(written, left, right)
            best = choices[0][0]
            if len(choices) > 1:
                mixtures.append(Mixture(start + shift, start + shift + len(best), choices))
            if best != written:
                edits.append(Edit(start, end, best))
                shift += len(best) - len(written)
        read = text.edited(edits)
        read.mixtures = tuple(mixtures)
        return read

    def _choices(self, written: str, left: str, right: str) -> Choices:
        """`left` and `right` are the neighbouring words in lower case, or empty."""
        if not (sources := self._sources(written)):
            return ((written, 1.0),)
        if len(sources) > 1 and self.lexicon.pairs:
            placed = ((w, cost + self._misfit(left, w.lower(), right)) for w, cost in sources)
            sources = tuple(sorted(placed, key=lambda each: each[1]))
        least = sources[0][1]
        weights = ((word, math.exp(least - cost)) for word, cost in sources[:WIDTH])
        kept = {word: weight for word, weight in weights if weight >= LEAST_SHARE}
        if self.keep and self._may_be_right(written, left):
            own = _as_spelt(written)
            weight = kept.pop(own, 0)
            weight = max(weight, sum(kept.values()) * self.keep / (1 - self.keep))
            kept = {own: weight, **kept}
        ranked = sorted(kept, key=lambda word: -kept[word])[: WIDTH if self.soft else 1]
        total = sum(kept[word] for word in ranked)
        return tuple((word, kept[word] / total) for word in ranked)

    def _may_be_right(self, written: str, left: str) -> bool:
        """A real word, or what may be a name: one that is short, or does not start a sentence."""
        if written.lower() in self.costs or written in self.lexicon.lower_names:
            return True
        is_capitalised = written.istitle() or written.isupper()
        return is_capitalised and len(written) <= (LONG_NAME if left else SHORT_NAME)

    def _misfit(self, left: str, word: str, right: str) -> float:
        """Below 0 if the word stands beside these two more often than chance would have it."""
        costs, pairs, total = self.costs, self.lexicon.pairs, 0.0
        if word in costs:
            for other, pair in ((left, f"{left} {word}"), (right, f"{word} {right}")):
                if other in costs:
                    by_chance = costs[other] + costs[word]
                    seen = pairs.get(pair) or max(by_chance, self.lexicon.unlisted_pair)
                    total += seen - by_chance
        return CONTEXT_POWER * total

    def _sources_of(self, written: str) -> Sources:
        """Nothing if the word is left as it is."""
        word = written.lower().replace("\u2019", "'")
        if len(word) < SHORTEST or written in self.lexicon.names:
            return ()
        parts = _HUMPS.findall(_PREFIX.sub("", written))
        is_joined = written.istitle() or all(map(self._is_part, parts))
        if is_joined and _as_spelt(written) != written:
            return ()  # code or a name, such as getUser, iPass and O'Connor
        weights = {word: 1.0}
        for source, weight in self._weights(word, may_be_name=written[0].isupper()):
            weights[source] = weights.get(source, 0) + weight
        least = LEAST_BEFORE_CONTEXT * max(weights.values())
        kept = sorted((w for w in weights if weights[w] >= least), key=lambda w: -weights[w])
        own = _as_spelt(written) if word in self.costs else written
        found = tuple(
            (own if each == word else match_case(written, each), cost_of(weights[each]))
            for each in kept[: WIDTH + WIDTH // 2]
        )
        return () if found == ((written, 0),) else found

    def _is_part(self, part: str) -> bool:
        return len(part) > 1 and (
            part.isupper() or self.costs.get(part.lower(), 99) < NOT_A_NAME[5]
        )

    def _weights(self, word: str, may_be_name: bool) -> Iterator[tuple[str, float]]:
        if word in STOP_WORDS:
            return
        is_known, own = word in self.costs, self.costs.get(word, UNKNOWN)
        near = self.lexicon.near(word) if self.typo else ()
        if may_be_name and not is_known:
            limit = NOT_A_NAME.get(min(len(word), max(NOT_A_NAME)), 0)
            if not any(self.costs[each] < limit for each in near):
                return
        for source in near:
            # The commonest words would swamp every real word near them.
            if len(source) >= SHORTEST and not (is_known and source in STOP_WORDS):
                odds = self.typo * (LOST_APOSTROPHE if source.replace("'", "") == word else 1)
                yield source, odds * math.exp(TYPO_POWER * (own - self.costs[source]))
        if self.synonym:
            for odds, sources in zip(THESAURUS_ODDS, self.lexicon.sources(word), strict=True):
                for source in sources:
                    ratio = math.exp(own - self.costs.get(source, own))
                    yield source, self.synonym * odds * ratio


def _as_spelt(written: str) -> str:
    """Without capitals in odd places."""
    is_usual = written.isupper() or written[1:].islower()
    return written if is_usual else match_case(written, written.lower())


def _beside(word: re.Match[str], gap: str) -> str:
    return word[0].lower() if gap.isspace() and len(word[0]) <= LONGEST else ""
