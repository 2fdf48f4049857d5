"""The words of an example, and how far one text is from another."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from ..._support.kinds import Texts as Texts
from ._alignment import KEEP, cheapest_moves
from ._boundaries import WORD as WORD
from ._boundaries import Span, chunk_spans, unspaced_spans, word_spans
from ._joined import Pair, word_by_word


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
        Word(text[start:end], text, start, end, part)
        for part, text in enumerate(texts)
        for start, end in word_spans(text)
    ]


def rewrite(texts: Texts, swaps: Iterable[tuple[Word, str]]) -> Texts:
    pieces, done = [list[str]() for _ in texts], [0] * len(texts)
    for (_, _, start, end, part), new in sorted(swaps, key=lambda swap: swap[0].start):
        pieces[part] += texts[part][done[part] : start], new
        done[part] = end
    parts = zip(texts, pieces, done, strict=True)
    return tuple("".join(own) + text[at:] if own else text for text, own, at in parts)


def match_case(model: str, word: str) -> str:
    if model.isupper() and len(model) > 1:
        return word.upper()
    return word[:1].upper() + word[1:] if model[:1].isupper() else word


@lru_cache(maxsize=64)
def changes_between(original: Texts, edited: Texts) -> tuple[Change, ...]:
    """The fewest word edits that turn one into the other, worked out from the texts alone.

    The words are those of `words_of`. Punctuation counts with the word that it touches, or else as
    a word of its own. A word that is spaced out, or split and disguised, is one edit.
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


def _align(before: str, after: str) -> list[Pair]:
    ways = [chunk_spans(after)]
    if (cuts := _replaced_letters(before, after)) and not cuts <= set().union(*ways[0]):
        ways.append(chunk_spans(after, cuts))
    return min((list(_changed(before, after, new)) for new in ways), key=len)


def _changed(before: str, after: str, new: list[Span]) -> Iterator[Pair]:
    old, old_chunks = _chunks(before)
    new_chunks = [after[start:end] for start, end in new]
    run: list[Pair] = []
    i = j = 0
    for move in cheapest_moves(old_chunks, new_chunks):
        if move != KEEP or old_chunks[i] != new_chunks[j]:
            run.append((_span(old, i, move[0]), _span(new, j, move[1])))
        elif run:
            yield from word_by_word(before, after, run)
            run = []
        elif i and (old[i - 1][1] == old[i][0]) != (new[j - 1][1] == new[j][0]):
            # Beside an unspaced letter, a space can come or go and leave every chunk as it was.
            yield (old[i - 1][1], old[i][0]), (new[j - 1][1], new[j][0])
        i, j = i + move[0], j + move[1]
    if run:
        yield from word_by_word(before, after, run)


@lru_cache(maxsize=64)
def _chunks(original: str) -> tuple[list[Span], list[str]]:
    spans = chunk_spans(original)
    return spans, [original[start:end] for start, end in spans]


def _replaced_letters(before: str, after: str) -> frozenset[int]:
    """The edges, in `after`, of what replaced unspaced letters.

    A Latin letter in such a place would otherwise run into the digits or punctuation beside it.
    """
    from rapidfuzz.distance import Levenshtein  # which `import proattention` skips

    if not (edges := _unspaced_edges(before)):
        return frozenset()
    starts, ends = edges
    blocks = Levenshtein.editops(before, after, score_hint=32).as_matching_blocks()
    kept = [(block.a, block.b, block.size) for block in blocks]
    cuts = set()
    for (a, b, size), (c, d, _) in pairwise([(0, 0, 0), *kept]):
        if a + size < c:
            cuts.update([b + size] * (a + size in starts) + [d] * (c in ends))
    return frozenset(cuts)


@lru_cache(maxsize=64)
def _unspaced_edges(original: str) -> list[frozenset[int]]:
    return list(map(frozenset, zip(*unspaced_spans(original), strict=True)))


def _span(chunks: list[Span], first: int, count: int) -> Span:
    if count:
        return chunks[first][0], chunks[first + count - 1][1]
    place = chunks[first - 1][1] if first else 0
    return place, place


def edit_distance(a: str, b: str, most: int | None = None) -> int:
    """Any distance above `most` is given as `most + 1`, which takes linear time."""
    from rapidfuzz.distance import Levenshtein  # which `import proattention` skips

    return Levenshtein.distance(a, b, score_cutoff=most and min(most, len(a) + len(b)))


def compare(original: Texts, found: Texts) -> Any:
    """What was done to an input, as a record holds it: the words changed, and where."""
    changes = changes_between(original, found)
    edits = [{"text": c.part, "before": list(c.before), "after": list(c.after)} for c in changes]
    return {"changed": len(changes), "edits": edits}
