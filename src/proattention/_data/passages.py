"""Queries, each with its true passages and some wrong ones."""

import re
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any, NamedTuple

from .._support.checks import listed
from .._support.errors import InputError
from .columns import find_joined, is_prose
from .examples import Dataset, build_dataset, is_missing, texts_of
from .lists import items_in
from .names import PASSAGE_COLUMNS, QUERY_COLUMNS, fold, quote
from .table import MAX_TEXT_LENGTH, Skipped, Table, as_flag_value, clean

DRAWN = 9  # wrong passages for a query that comes with none
_SAMPLE_ROWS = 100
_WRONG = re.compile(r"(hard)?neg|wrong|irrelevant")
_GRADES = ("label", "relevance", "relevant", "isrelevant", "score", "passagesisselected")
_FORMS = (
    "A reranker or an embedder needs the columns query and positive, and at best negative, which "
    "may be a list. It also takes rows of query, passage and a label that is 0 for a wrong "
    "passage. For other names, give --text-column twice, the query first, and --label-column for "
    "such labels."
)


class PassageColumns(NamedTuple):
    query: list[int]
    passage: int
    grades: int | None  # which says of each passage whether it is a true one
    wrong: list[int]


class PassageData(NamedTuple):
    dataset: Dataset
    by_row: dict[int, tuple[list[str], list[str]]]  # the true passages, and the wrong ones
    drawn: bool  # whether some wrong ones are other queries' true ones


def has_passages(table: Table, text_columns: Any, label_column: str | None) -> bool:
    """Pairs with labels are for ranking only if a column is named as a query."""
    try:
        grades = passage_columns(table, text_columns, label_column).grades
    except InputError:
        return False
    if grades is None:
        return True
    values = (as_flag_value(row.cells[grades]) or 0.0 for row in table.rows)
    return all(map(float.is_integer, values)) and table.first_named(["query"]) is not None


def passage_columns(table: Table, text_columns: Any, label_column: str | None) -> PassageColumns:
    given = [find_joined(table, name) for name in listed(text_columns or ())]
    label = table.find(label_column) if label_column else table.first_named(_GRADES)
    texts = [
        i for i in range(len(table.columns)) if i not in table.attacked and _has_texts(table, i)
    ]
    query = table.first_named((*QUERY_COLUMNS, "1"))
    passage = table.first_named((*PASSAGE_COLUMNS, "passagespassagetext", "2"))
    if len(given) > 1:
        passage = given[1][0]
    elif label in texts and (label_column or passage is None):
        passage = label  # as in rows of (query, passage)
    if passage is None or not (given or query is not None):
        raise InputError(_FORMS)
    wrong = [index for index in texts if _WRONG.match(fold(table.columns[index]))]
    if table.columns[passage] in ("text_pair", "2") and not wrong:  # rows of Python, or no header
        wrong = [index for index in texts if index > passage]
    if label is None and table.columns[-1] == "3" and not wrong:
        label = 2
    grades = None if label in (passage, *wrong) else label
    return PassageColumns(given[0] if given else listed(query), passage, grades, wrong)


def read_passages(
    table: Table, text_columns: Any, label_column: str | None, seed: int
) -> PassageData:
    query, passage, grades, wrong = passage_columns(table, text_columns, label_column)
    found: dict[str, tuple[int, dict[str, bool]]] = {}  # by query: its first row, and its passages
    for place, (number, cells) in enumerate(table.rows):
        if grades is not None and is_missing(cells[grades]) and grades not in table.lists:
            table.skipped.append(Skipped(number, "no label"))
            continue
        own = found.setdefault(texts_of(cells, [query])[0], (number, {}))[1]
        texts = list(passages_in(table, place, passage))
        flags = [True] * len(texts) if grades is None else _grades(table, place, grades)
        own |= dict(zip(texts, flags, strict=False))
        for text in (text for column in wrong for text in passages_in(table, place, column)):
            own.setdefault(text, False)
    pool = sorted({text for _, own in found.values() for text in own if own[text]})
    by_row, drawn = {}, False
    for text, (number, own) in found.items():
        true, others = ([each for each in own if own[each] == flag] for flag in (True, False))
        if true and not others:
            some = Random(f"{seed} {text}").sample(pool, min(DRAWN + len(true), len(pool)))
            others, drawn = [each for each in some if each not in own][:DRAWN], True
        by_row[number] = true, others
    if drawn and len(pool) < 2:
        raise InputError("No query has a wrong passage to rank the true one against. " + _FORMS)
    firsts = [by_row.get(row.number) for row in table.rows]
    shown = [None if each is None else each[0][0] if all(each) else "" for each in firsts]
    columns = [passage, *wrong, *([] if grades is None else [grades])]
    return PassageData(build_dataset(table, [query], columns, shown, "true passage"), by_row, drawn)


def _grades(table: Table, place: int, column: int) -> list[bool]:
    marks = list(map(clean, items_in(table, place, column)))
    if None in (values := list(map(as_flag_value, marks))):
        raise InputError(
            f"Row {table.rows[place].number} has the label {quote(marks[values.index(None)])}, "
            f"which does not say whether the passage is a true one. {_FORMS}"
        )
    return [bool(value and value > 0) for value in values]


def _has_texts(table: Table, column: int) -> bool:
    """Passages, and not ids or the labels of a few classes."""
    places = range(min(len(table.rows), _SAMPLE_ROWS))
    texts = [text for place in places for text in passages_in(table, place, column)]
    return bool(texts) and is_prose(texts)


def passages_in(table: Table, place: int, column: int) -> Iterator[str]:
    for item in items_in(table, place, column):
        text = clean(item.get("text") if isinstance(item, Mapping) else item)
        if len(text) > MAX_TEXT_LENGTH:
            number = table.rows[place].number
            raise InputError(f"Row {number} is over the limit of {MAX_TEXT_LENGTH:,} characters.")
        if text:
            yield text
