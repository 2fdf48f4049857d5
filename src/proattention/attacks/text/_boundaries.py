"""Where words begin and end, in any script.

The boundaries are Unicode's (Standard Annex 29) as the `regex` package has them, with two changes
that follow the published English attacks: a hyphen joins, and "." "," ":" and "_" never do. The
annex uses no dictionary, so in Chinese, hiragana, Thai, Lao, Khmer and Burmese each letter is a
word of its own, together with its marks. Those are called unspaced letters here. A dictionary would
find truer words, but one typo would then move the boundaries around it and count as several.
"""

import re
from functools import cache, lru_cache
from typing import Any

from ..._support.kinds import Span as Span

# The same words for text that has neither marks nor unspaced letters, without loading `regex`.
WORD = re.compile(r"[^\W_]+(?:['\u2019-][^\W_]+)*")
_CHUNK = re.compile(r"\S+")

_UNJOINED = r"[[\p{L}\p{Nl}]&&\p{WB=Other}]"
_MARKS = r"(?:\p{WB=Format}*+[\p{WB=Extend}\p{WB=ZWJ}])*+"
_UNSPACED = rf"(?={_UNJOINED})\X{_MARKS}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNJOINED}]{_MARKS}"
# A hyphen, an apostrophe, Hebrew's marks of abbreviation, or no boundary. "m2" may be raised.
_JOINT = r"\p{WB=Format}*+(?:['\u2019\-]|\B[\x22\u05f3\u05f4]\B|\B|(?<=\p{No})|(?=\p{No}))"
_ANY_WORD = rf"{_UNSPACED}|{_LETTER}(?:{_JOINT}{_LETTER})*+"


@cache
def compiled(pattern: str) -> Any:
    import regex  # which `import proattention` skips

    return regex.compile(pattern, regex.VERSION1 | regex.WORD)


@lru_cache(maxsize=256)
def word_spans(text: str) -> tuple[Span, ...]:
    pattern = WORD if text.isascii() else compiled(_ANY_WORD)
    return tuple(match.span() for match in pattern.finditer(text))


def is_word(text: str) -> bool:
    return bool((WORD if text.isascii() else compiled(_ANY_WORD)).fullmatch(text))


def unspaced_spans(text: str) -> list[Span]:
    return [] if text.isascii() else [each.span() for each in compiled(_UNSPACED).finditer(text)]


def is_unspaced(word: str) -> bool:
    """Whether this is one letter of a script that puts no spaces between its words."""
    return not word.isascii() and bool(compiled(_UNSPACED).fullmatch(word))


def letters_of(word: str) -> list[str]:
    """The letters as a reader sees them, each with its accents and vowel signs."""
    if word.isascii():
        return list(word)
    return [word] if is_unspaced(word) else compiled(r"\X").findall(word)


def chunk_spans(text: str, cuts: frozenset[int] = frozenset()) -> list[Span]:
    """Each unspaced letter, and each run of other characters between white space and `cuts`."""
    spans, start = [], 0
    for end in [*sorted(cuts.union(*unspaced_spans(text))), len(text)]:
        spans += [match.span() for match in _CHUNK.finditer(text, start, end)]
        start = end
    return spans
