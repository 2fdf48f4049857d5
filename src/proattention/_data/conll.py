"""Tagged sentences as CoNLL has them: a word and its tag on each line, a blank line between."""

import re

from .table import Table, check_shape, from_records, lines_of

_TAG = re.compile(r"O|[BIELSU]-\S+")
_HEADER = re.compile(r"\A(tokens?|words?)\b.*\b(\w*tags?|labels?|ner)$", re.I | re.M)
_SAMPLE_CHARACTERS = 20_000
_MOST_FIELDS = 10


def read_conll(text: str) -> Table | None:
    """None if the text is not laid out so."""
    text = _HEADER.sub("", text, 1)
    sample = [_fields(line) for line in text[:_SAMPLE_CHARACTERS].strip().split("\n")]
    filled = [each for each in sample[: -1 if len(text) > _SAMPLE_CHARACTERS else None] if each]
    is_tagged = all(1 < len(each) <= _MOST_FIELDS and _TAG.fullmatch(each[-1]) for each in filled)
    # A table of whole sentences and their tags has no blank lines, and several words in a row.
    is_by_word = [] in sample or all(len(each) == 2 for each in filled)
    if not (is_tagged and is_by_word and any(each[-1] != "O" for each in filled)):
        return None
    sentences: list[tuple[int, dict[str, list[str]]]] = []
    ended = True
    for number, fields in enumerate(map(_fields, lines_of(text)), 1):
        if fields and ended:
            sentences.append((number, {"tokens": [], "tags": []}))
            check_shape(len(sentences))
        if fields:
            sentences[-1][1]["tokens"].append(fields[0])
            sentences[-1][1]["tags"].append(fields[-1])
        ended = not fields
    return from_records(sentences, "CoNLL")


def _fields(line: str) -> list[str]:
    fields = line.split()
    is_comment = line.startswith("# ") and not _TAG.fullmatch(fields[-1])
    return [] if is_comment or line.startswith("-DOCSTART-") else fields
