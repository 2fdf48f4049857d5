"""Line up the words of a text with those of an edited copy, in the fewest word edits."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ._glyphs import skeleton

Move = tuple[int, int]  # how many words of the old text, and of the new, one step consumes

KEEP, DROP, ADD = (1, 1), (1, 0), (0, 1)
FIRST_BAND = 2
UNREACHED = 1 << 30
LONGEST_WORD = 100  # of those in which a lost letter is looked for, which takes quadratic time
_SEVERAL_WORDS = re.compile(r"[^\W_](?!['\u2019-][^\W_])[\W_]+[^\W_]")


def cheapest_moves(old: Sequence[str], new: Sequence[str]) -> list[Move]:
    """To replace, drop or add a word is one edit, and so is to break one into any pieces."""
    same = 0
    while same < min(len(old), len(new)) and old[same] == new[same]:
        same += 1
    old, new = old[same:], new[same:]
    cost, moves = _within_band(old, new, FIRST_BAND)
    if cost > FIRST_BAND:  # a path that leaves a band of this width drops more words than that
        cost, moves = _within_band(old, new, cost)
    return [KEEP] * same + moves


def _within_band(old: Sequence[str], new: Sequence[str], band: int) -> tuple[int, list[Move]]:
    """The best of the alignments that drift at most `band` words more than the lengths force."""
    growth, pieces = len(new) - len(old), _Pieces(new)
    behind, ahead = min(growth, 0) - band, max(growth, 0) + band
    below = {j: len(new) - j for j in range(len(new) + 1)}
    best: list[dict[int, Move]] = [{} for _ in range(len(old) + 1)]
    for i in reversed(range(len(old))):
        costs: dict[int, int] = {}
        letters = skeleton(old[i])
        for j in range(min(i + ahead, len(new)), max(i + behind, 0) - 1, -1):
            if j == len(new):
                costs[j], best[i][j] = len(old) - i, DROP
                continue
            cost, move = below.get(j + 1, UNREACHED) + (old[i] != new[j]), KEEP
            if (other := below.get(j, UNREACHED) + 1) < cost:
                cost, move = other, DROP
            if (other := costs.get(j + 1, UNREACHED) + 1) < cost:
                cost, move = other, ADD
            if letters.startswith(pieces.each[j]):
                for count in pieces.spelling(letters, j):
                    if count == 2 and _is_split_and_another_edit(old[i], new[j] + new[j + 1]):
                        continue
                    if (other := below.get(j + count, UNREACHED) + 1) < cost:
                        cost, move = other, (1, count)
            costs[j], best[i][j] = cost, move
        below = costs
    moves, i, j = [], 0, 0
    while i < len(old) or j < len(new):
        moves.append(best[i].get(j, ADD))
        i, j = i + moves[-1][0], j + moves[-1][1]
    return below[0], moves


def _is_split_and_another_edit(old: str, joined: str) -> bool:
    """As from "good/bad" to "go od/b4d"."""
    return old != joined and bool(_SEVERAL_WORDS.search(old))


class _Pieces:
    """The words of the edited text, some of which may together spell one of the original."""

    def __init__(self, words: Sequence[str]) -> None:
        self.each = [skeleton(word) or word for word in words]
        self._joined = "".join(self.each)
        self._starts = [0, *accumulate(map(len, self.each))]
        self._index = {start: index for index, start in enumerate(self._starts)}

    def spelling(self, letters: str, first: int) -> Iterator[int]:
        """How many pieces from `first` on spell a word. One space may stand for a letter."""
        start = self._starts[first]
        end = self._index.get(start + len(letters), first)
        if end > first + 1 and self._joined.startswith(letters, start):
            yield end - first
        if len(letters) <= LONGEST_WORD:
            end = self._index.get(start + len(letters) - 1, first)
            gaps = (at - start for at in self._starts[first + 1 : end])
            if any(self._joined.startswith(letters[:g] + letters[g + 1 :], start) for g in gaps):
                yield end - first
