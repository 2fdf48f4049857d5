"""Edits: what one word may become. Filters: which of those replacements to keep."""

import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random

from ._boundaries import is_unspaced, is_word, word_spans
from ._encoders import SentenceEncoder
from ._wordnet import WordNet
from ._words import Word, match_case

Edit = Callable[[Word, Random], Iterable[str]]
Filter = Callable[[Word, list[str]], list[str]]

WINDOW = 15  # words
MOST_LOOKALIKES = 100  # for one word, or their memory would grow with the square of its length
SHORTEST_WITH_TYPO, SHORTEST_SPLIT, SHORTEST_SWAPPED = 2, 3, 4  # letters in a word

# Digits and Greek, Cyrillic or Armenian letters that pass for Latin ones.
LOOKALIKES = {
    "a": "\u0430", "b": "\u042c", "c": "\u0441", "d": "\u0501", "e": "\u0435", "g": "\u0261",
    "h": "\u04bb", "i": "\u0456", "j": "\u0458", "k": "\u03ba", "l": "1", "n": "\u0578", "o": "0",
    "p": "\u0440", "q": "\u051b", "s": "\u0455", "u": "\u057d", "v": "\u03bd", "w": "\u051d",
    "x": "\u0445", "y": "\u0443",
}  # fmt: skip


def _swap(text: str, at: int) -> str:
    return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def typos(word: Word, rng: Random) -> list[str]:
    """DeepWordBug's four, each at one random place: swap, substitute, delete, insert."""
    text, size = word.text, len(word.text)
    if is_unspaced(text):  # the word is one letter, so there is nothing to swap
        return [rng.choice(string.ascii_letters), "", rng.choice(string.ascii_letters) + text]
    if size < SHORTEST_WITH_TYPO:
        return []
    substitute, delete, insert = (rng.randrange(size) for _ in range(3))
    return [
        _swap(text, rng.randrange(size - 1)),
        text[:substitute] + rng.choice(string.ascii_letters) + text[substitute + 1 :],
        text[:delete] + text[delete + 1 :],
        text[:insert] + rng.choice(string.ascii_letters) + text[insert:],
    ]


def bugs(word: Word, rng: Random) -> list[str]:
    """TextBugger's: a space, a deletion and a swap inside the word, and every look-alike letter."""
    text, size = word.text, len(word.text)
    if is_unspaced(text):
        return [text + " ", ""]
    places = [at for at, letter in enumerate(text) if letter in LOOKALIKES]
    places = places if len(places) <= MOST_LOOKALIKES else rng.sample(places, MOST_LOOKALIKES)
    found = [text[:at] + LOOKALIKES[text[at]] + text[at + 1 :] for at in places]
    if size >= SHORTEST_SPLIT:
        space, delete = rng.randrange(1, size - 1), rng.randrange(1, size - 1)
        found += [text[:space] + " " + text[space:], text[:delete] + text[delete + 1 :]]
    if size >= SHORTEST_SWAPPED:
        found.append(_swap(text, rng.randrange(1, size - 2)))
    return found


@dataclass(frozen=True)
class Synonyms:
    """Single words from a look-up, in the case of the word that they replace."""

    look_up: Callable[[str], Sequence[str]]
    count: int | None = None

    def __call__(self, word: Word, rng: Random) -> list[str]:
        found = [other for other in self.look_up(word.text.lower()) if is_word(other)]
        return [match_case(word.text, other) for other in found[: self.count]]


@dataclass(frozen=True)
class SameWordClass:
    """Drops a replacement that WordNet knows only in other classes. Nouns and verbs may swap."""

    wordnet: WordNet

    def __call__(self, word: Word, replacements: list[str]) -> list[str]:
        own = self._classes(word.text)
        return [new for new in replacements if own & self._classes(new)]

    def _classes(self, text: str) -> set[str]:
        known = self.wordnet.classes(text.lower()) or ["noun", "adj", "adv"]
        return {"noun" if kind == "verb" else kind for kind in known}


@dataclass(frozen=True)
class SimilarWindow:
    """Keeps a replacement if the words around it still mean much the same. Spares short texts."""

    encoder: SentenceEncoder
    least: float

    def __call__(self, word: Word, replacements: list[str]) -> list[str]:
        spans = word_spans(word.context)
        if len(spans) < WINDOW or not replacements:
            return replacements
        place = spans.index((word.start, word.end))
        first = min(max(place - WINDOW // 2, 0), len(spans) - WINDOW)
        left = word.context[spans[first][0] : word.start]
        right = word.context[word.end : spans[first + WINDOW - 1][1]]
        windows = [left + new + right for new in replacements]
        cosines = self.encoder.similarities(left + word.text + right, windows)
        return [new for new, c in zip(replacements, cosines, strict=True) if c >= self.least]
