"""What Repair knows of a language: how often words occur, and which words lie near each other."""

import gzip
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from importlib.resources import files

THESAURI = ("neighbours", "wordnet")
LONGEST = 32  # letters; a longer word is left as it is
WORDS_KEPT = 50_000
LEVEL = math.log(10) / 10  # the lists give frequencies in tenths of a power of ten
OWN_WORD = 1e-5  # the least frequency of a word that the user names


def cost_of(frequency: float) -> float:
    """Odds are kept as costs, which add where odds multiply. A rare word costs more."""
    return -math.log(frequency) if frequency else math.inf


def bundled_lines(name: str) -> list[str]:
    packed = (files(__package__) / "bundled" / f"{name}.txt.gz").read_bytes()
    return gzip.decompress(packed).decode().split("\n")


@cache
def _costs(name: str) -> dict[str, float]:
    found: dict[str, float] = {}
    for level, *entries in (line.split("\t") for line in bundled_lines(name)):
        found |= dict.fromkeys(entries, int(level) * LEVEL)
    return found


@cache
def _entries(name: str) -> frozenset[str]:
    return frozenset(bundled_lines(name))


@cache
def _thesaurus(name: str) -> dict[str, str]:
    return dict(line.split(" ", 1) for line in bundled_lines(name))


class Lexicon:
    """Words are in lower case, apart from `names`. Each list is read when it is first needed."""

    def __init__(
        self, english: bool, own: Mapping[str, float], thesauri: Sequence[str],
        thesaurus: Iterable[tuple[str, Sequence[str]]],
    ) -> None:  # fmt: skip
        self.costs = _costs("words") if english else {}
        self.pairs = _costs("pairs") if english else {}
        self.names = _entries("names") if english else frozenset[str]()
        self.foreign = _entries("foreign") if english else frozenset[str]()
        self.unlisted_pair = max(self.pairs.values(), default=0) + math.log(2)
        if own:
            self.costs, self.foreign = self.costs | self._blended(own), self.foreign - own.keys()
        self._thesauri = thesauri if english else ()
        self._own_sources = defaultdict(list)
        for word, replacements in thesaurus:
            for other in replacements:
                self._own_sources[other].append(word)
        self._by_length: dict[int, dict[str, list[str]]] = {}
        self.near = lru_cache(WORDS_KEPT)(self._near)

    def _blended(self, own: Mapping[str, float]) -> dict[str, float]:
        return {word: min(cost_of(f), self.costs.get(word, math.inf)) for word, f in own.items()}

    @cached_property
    def lower_names(self) -> frozenset[str]:
        return frozenset(map(str.lower, self.names))

    def sources(self, word: str) -> list[list[str]]:
        """The words that it may stand for: in each of `THESAURI`, and in the user's own."""
        listed = [name in self._thesauri and _thesaurus(name).get(word) for name in THESAURI]
        return [*(each.split() if each else [] for each in listed), self._own_sources.get(word, [])]

    def _near(self, word: str) -> tuple[str, ...]:
        """The words that one typo turns into this one: a letter changed, added, lost or swapped."""
        from rapidfuzz.distance import OSA  # which `import proattention` skips
        from rapidfuzz.process import extract

        alike: list[str] = []
        for length in range(max(len(word) - 1, 1), len(word) + 2):
            index = self._by_length.get(length) or self._index(length)
            for key in _halves(word, length):
                alike += index.get(key, ())
        found = extract(word, alike, scorer=OSA.distance, score_cutoff=1, limit=None)
        return tuple(sorted({other for other, distance, _ in found if distance}))

    def _index(self, length: int) -> dict[str, list[str]]:
        index = defaultdict[str, list[str]](list, {"": []})
        for word in self._words_by_length.get(length, ()):
            for key in _halves(word, length):
                index[key].append(word)
        return self._by_length.setdefault(length, dict(index))

    @cached_property
    def _words_by_length(self) -> dict[int, list[str]]:
        found = defaultdict(list)
        for word in self.costs:
            found[len(word)].append(word)
        return dict(found)


def _halves(word: str, length: int) -> tuple[str, str]:
    """One typo in a word of this length leaves at least one of these two ends as it was."""
    size = (length - 1) // 2
    return word[:size] + ">", "<" + word[len(word) - size :]
