"""Texts whose words have tags: a list of words with a list of tags, or a text with its entities."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from .._support.errors import InputError
from .._support.kinds import Span as Span
from .columns import choose_texts, find_joined
from .examples import Dataset, build_dataset, spell_label
from .label_map import as_flag, class_key, has_names
from .lists import holds_lists, is_given, items_in
from .names import TAG_COLUMNS, counted, listing, quote
from .table import Table, as_index, clean

NO_ENTITIES = "(no entities)"
_PREFIXED = re.compile(r"([BIELSU])[-_](.+)")
_FORMS = (
    "A token classifier needs the columns tokens and tags, each a list; a text and its tags, each "
    "split at spaces; a text and its entities, each with start, end and label; or a CoNLL file."
)


class Tag(NamedTuple):
    kind: str  # "" outside any entity
    begins: bool | None  # None in a scheme that does not say


OUTSIDE = Tag("", None)


class TaggedWords(NamedTuple):
    words: list[Span]
    tags: list[Tag]


def parse_tag(name: str) -> Tag:
    if match := _PREFIXED.fullmatch(name):
        return Tag(match[2], match[1] in "BSU")
    return OUTSIDE if name == "O" else Tag(name, None)


def entities_in(text: str, words: Sequence[Sequence[int]], tags: Sequence[Tag]) -> str:
    """In words, such as "Ada Lovelace [PER], London [LOC]"."""
    found: list[tuple[int, int, str]] = []
    for (start, end), before, tag in zip(words, (OUTSIDE, *tags), tags, strict=False):
        if tag.kind:
            goes_on = tag.kind == before.kind and not tag.begins
            found.append((found.pop()[0] if goes_on else start, end, tag.kind))
    return ", ".join(f"{text[start:end]} [{kind}]" for start, end, kind in found) or NO_ENTITIES


def read_tagged(
    table: Table, names: Sequence[str], text_columns: Any, label_column: str | None,
    label_map: Mapping[Any, Any], words_in: Callable[[str], list[Span]],
) -> tuple[Dataset, dict[int, TaggedWords]]:  # fmt: skip
    """`names` are the model's tags. `words_in` finds the words of a text that has entities."""
    column, own = _columns(table, text_columns, label_column)
    parts = _join_word_rows(table, own, column)
    tag_of = _TagReader(names, label_map, table.class_names.get(table.columns[column], ()))
    rows, shown, is_split = {}, list[str | None](), holds_lists(table, own)
    for place, (number, cells) in enumerate(table.rows):
        items = items_in(table, place, column)
        tokens = list(map(clean, items_in(table, place, own))) if is_split else cells[own].split()
        if place in parts or not is_given(table, place, column):
            shown.append(None if place in parts else "")
            continue
        if _are_entities(items):
            cells[own] = " ".join(tokens) if is_split else cells[own]
            raw = table.raw.get((place, own), cells[own])
            words, tags = _from_entities(number, raw, items, tag_of, words_in)
        else:
            items = items[0].split() if items == [cells[column]] else items
            if len(items) != len(tokens):
                counts = f"{counted(len(tokens), 'word')} and {counted(len(items), 'tag')}"
                raise InputError(f"Row {number} has {counts}. {_FORMS}")
            cells[own], ends = " ".join(tokens), list(accumulate(len(x) + 1 for x in tokens))
            words = [(end - len(x) - 1, end - 1) for x, end in zip(tokens, ends, strict=True)]
            cells[own], tags = cells[own] if any(tokens) else "", list(map(tag_of, items))
        rows[number] = TaggedWords(words, tags)
        shown.append(entities_in(cells[own], words, tags))
    return build_dataset(table, [[own]], [column], shown, "tags"), rows


def _columns(table: Table, text_columns: Any, label_column: str | None) -> tuple[int, int]:
    """Those of the tags and of the text."""
    named = table.first_named((*TAG_COLUMNS, "labels", "label", "tag", "postags", "upos"))
    column = find_joined(table, label_column)[0] if label_column else named
    if column is None and len(table.columns) != 2:
        raise InputError(_FORMS)
    column = 1 if column is None else column
    some = [x for place in range(min(len(table.rows), 100)) for x in items_in(table, place, column)]
    # Entities give their places in the text, and tags follow the words.
    usual = ("text",) * _are_entities(some) + ("tokens", "words", "token", "word")
    own = None if text_columns else table.first_named(usual)
    texts = choose_texts(table, text_columns, [column]) if own is None else [[own]]
    if [len(text) for text in texts] != [1]:
        raise InputError(_FORMS)
    return column, texts[0][0]


def _are_entities(items: Sequence[Any]) -> bool:
    return all(isinstance(item, Mapping | list | tuple) for item in items)


def _join_word_rows(table: Table, words: int, tags: int) -> set[int]:
    """Where each row is one word, give a sentence's first row all of them. Returns the others."""
    sentence = table.first_named(("sentenceid", "sentence", "sentid", "sentenceidx"))
    if (
        sentence == words
        or holds_lists(table, tags)
        or any(" " in x.cells[tags] for x in table.rows)
    ):
        return set()
    if sentence is None and not (after_gaps := _after_blank_rows(table, words)):
        return set()
    others, first = set(), 0
    for place, row in enumerate(table.rows):
        if sentence is None:
            goes_on = place not in after_gaps
        else:
            goes_on = row.cells[sentence] in ("", table.rows[first].cells[sentence])
        if place and goes_on:
            others.add(place)
        else:
            first = place
        for column in (words, tags):
            table.lists.setdefault(column, {}).setdefault(first, []).append(row.cells[column])
    return others


def _after_blank_rows(table: Table, words: int) -> set[int]:
    """Without a column that numbers the sentences, blank rows part them, as in CoNLL."""
    if holds_lists(table, words) or any(" " in row.cells[words] for row in table.rows):
        return set()
    left_out = {each.row for each in table.skipped}
    steps = enumerate(pairwise(row.number for row in table.rows), 1)
    gaps = {place for place, (a, b) in steps if not left_out.issuperset(range(a + 1, b))}
    if not gaps:
        table.warnings.append(
            "Each row is one word, and was read as a sentence of its own. To join the words, add "
            "a column sentence_id, or a blank row after each sentence."
        )
    return gaps


def _from_entities(
    row: int, raw: str, entities: Sequence[Any], tag_of: Callable[[Any], Tag],
    words_in: Callable[[str], list[Span]],
) -> TaggedWords:  # fmt: skip
    text, marked = clean(raw), list[tuple[int, int, str]]()

    def place(at: int) -> int:  # in the text as it was trimmed and composed
        return min(len(clean(raw[:at] + "|")) - 1, len(text))

    for entity in entities:
        if isinstance(entity, Mapping):
            ends = [entity.get(key, entity.get(f"{key}_offset")) for key in ("start", "end")]
            kinds = (entity.get(key) for key in ("label", "entity_group", "entity", "type", "tag"))
            entity = (*ends, next(filter(None, kinds), None))
        parts: list[Any] = [*entity, None, None, None]
        start, end = (as_index(spell_label(clean(each)), len(raw) + 1) for each in parts[:2])
        if start is None or end is None or start >= end or not (kind := parts[2]):
            raise InputError(
                f"Row {row} has an entity that is not a start, an end and a label within its text."
            )
        marked.append((place(start), place(end), tag_of(kind).kind))
    edges = {edge for start, end, _ in marked for edge in (start, end)}
    words = [
        span
        for start, end in words_in(text)
        for span in pairwise([start, *sorted(e for e in edges if start < e < end), end])
    ]
    owners = [next((each for each in marked if each[0] <= at < each[1]), None) for at, _ in words]
    tags = [
        Tag(owner[2], owner is not before) if owner and owner[2] else OUTSIDE
        for before, owner in zip([None, *owners], owners, strict=False)
    ]
    return TaggedWords(words, tags)


class _TagReader:
    """A map may rename a whole tag, or the kind of entity in it."""

    def __init__(
        self, names: Sequence[str], label_map: Mapping[Any, Any], numbered: Sequence[str]
    ) -> None:
        self.names, self.numbered = names, numbered
        self.renamed = {class_key(str(key)): str(name).strip() for key, name in label_map.items()}
        self.spelt = {class_key(name): name for name in names}
        kinds = (parse_tag(name).kind for name in names)
        self.kinds = {class_key(kind): kind for kind in kinds}

    def __call__(self, given: Any) -> Tag:
        name = spell_label(clean(given))
        if name.isdecimal() and class_key(name) not in self.renamed:
            order = self.numbered or (() if has_names(self.names) else self.names)
            if as_index(name, len(order)) is None:
                raise InputError(
                    f"The tags are numbers, and data sets number them differently. Name each, as "
                    f"in {as_flag(zip('012', self.names, strict=False))}"
                )
            name = order[int(name)]
        name = self.renamed.get(class_key(name), name)
        tag = parse_tag(name if name in self.names else self.spelt.get(class_key(name), name))
        kind = parse_tag(self.renamed.get(class_key(tag.kind), tag.kind) or "O").kind
        if class_key(kind) not in self.kinds and not has_names(self.names):
            raise InputError("The model does not name its tags. Give them in order as --classes.")
        if class_key(kind) not in self.kinds:
            known = listing(filter(None, self.kinds.values()))
            raise InputError(
                f"The tag {quote(name)} is none of the model's ({known}). Give "
                f"{as_flag([(kind or name, 'KIND')])}, where KIND is one of those, or O for none."
            )
        return Tag(self.kinds[class_key(kind)], tag.begins) if kind else OUTSIDE
