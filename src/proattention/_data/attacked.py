"""The user's own attacked versions of their texts."""

from collections.abc import Mapping
from itertools import islice

from rapidfuzz.fuzz import ratio

from .._support.errors import InputError
from .._support.kinds import Texts
from .lists import holds_lists, items_in
from .table import MAX_TEXT_LENGTH, Table, clean

_SAMPLE_ROWS, _COMPARED = 100, 1000  # characters


def attacked_texts(table: Table, originals: Mapping[int, Texts]) -> dict[int, Texts]:
    """By row, for those that have one. One column for a pair replaces the text that is nearest."""
    size = len(next(iter(originals.values())))
    if len(table.attacked) > size:
        raise InputError(
            f"Give --attacked-column at most once for each text, and a row has {size}."
        )
    found, split = {}, {column for column in table.attacked if holds_lists(table, column)}
    for place, (number, cells) in enumerate(table.rows):
        texts = [
            " ".join(map(clean, items_in(table, place, i))) if i in split else cells[i]
            for i in table.attacked
        ]
        if max(map(len, texts)) > MAX_TEXT_LENGTH:
            raise InputError(f"Row {number} is over the limit of {MAX_TEXT_LENGTH:,} characters.")
        if number in originals and any(texts):
            found[number] = texts
    if not found:
        raise InputError("The column of attacked texts is empty.")
    if len(table.attacked) < size:
        some = [
            (x[:_COMPARED], originals[row]) for row, (x,) in islice(found.items(), _SAMPLE_ROWS)
        ]
        first, second = (sum(ratio(x, old[i][:_COMPARED]) for x, old in some) for i in (0, 1))
        found = {row: [x, ""] if first > second else ["", x] for row, (x,) in found.items()}
    return {
        row: tuple(new or old for new, old in zip(texts, originals[row], strict=True))
        for row, texts in found.items()
    }
