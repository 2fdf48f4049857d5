"""The words of an example, and how far one text is from another."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ._alignment import cheapest_moves

Texts = tuple[str, ...]  # one text, or a pair
Span = tuple[int, int]

WORD = re.compile(r"[^\W_]+(?:['\u2019-][^\W_]+)*")
CHUNK = re.compile(r"\S+")


class Word(NamedTuple):
    """A word and where it stands: `text == context[start:end]`."""

    text: str
    context: str
    start: int
    end: int
    part: int  # 0, or 1 in the second text of a pair


class Change(NamedTuple):
    """One word replaced, split, added or removed, as character spans."""

    part: int
    before: Span
    after: Span


def words_of(texts: Texts) -> list[Word]:
    return [
        Word(match[0], text, match.start(), match.end(), part)
        for part, text in enumerate(texts)
        for match in WORD.finditer(text)
    ]


def rewrite(texts: Texts, swaps: Iterable[tuple[Word, str]]) -> Texts:
    edited = list(texts)
    for word, new in sorted(swaps, key=lambda swap: -swap[0].start):
        text = edited[word.part]
        edited[word.part] = text[: word.start] + new + text[word.end :]
    return tuple(edited)


def match_case(model: str, word: str) -> str:
    if model.isupper() and len(model) > 1:
        return word.upper()
    return word[:1].upper() + word[1:] if model[:1].isupper() else word


@lru_cache(maxsize=64)
def changes_between(original: Texts, edited: Texts) -> tuple[Change, ...]:
    """The fewest word edits that turn one into the other, worked out from the texts alone.

    Words here are whatever white space separates, so that edits to punctuation count too. A word
    that is spaced out, or split and disguised, is one edit.
    """
    return tuple(
        Change(part, *_without_shared_punctuation(before, after, *spans))
        for part, (before, after) in enumerate(zip(original, edited, strict=True))
        if before != after
        for spans in _align(before, after)
    )


def _without_shared_punctuation(before: str, after: str, old: Span, new: Span) -> tuple[Span, Span]:
    (a, b), (c, d) = old, new
    while a < b and c < d and before[a] == after[c] and not before[a].isalnum():
        a, c = a + 1, c + 1
    while a < b and c < d and before[b - 1] == after[d - 1] and not before[b - 1].isalnum():
        b, d = b - 1, d - 1
    return (a, b), (c, d)


def _align(before: str, after: str) -> Iterator[tuple[Span, Span]]:
    old, new = list(CHUNK.finditer(before)), list(CHUNK.finditer(after))
    i = j = 0
    for take_old, take_new in cheapest_moves([w[0] for w in old], [w[0] for w in new]):
        if (take_old, take_new) != (1, 1) or old[i][0] != new[j][0]:
            yield _span(old, i, take_old), _span(new, j, take_new)
        i, j = i + take_old, j + take_new


def _span(words: list[re.Match[str]], first: int, count: int) -> Span:
    if count:
        return words[first].start(), words[first + count - 1].end()
    place = words[first - 1].end() if first else 0
    return place, place


def edit_distance(a: str, b: str) -> int:
    from rapidfuzz.distance import Levenshtein  # which `import proattention` skips

    return Levenshtein.distance(a, b)


def compare(original: Texts, found: Texts) -> Any:
    """What was done to an input, as a record holds it: the words changed, and where."""
    changes = changes_between(original, found)
    edits = [{"text": c.part, "before": list(c.before), "after": list(c.after)} for c in changes]
    return {"changed": len(changes), "edits": edits}
