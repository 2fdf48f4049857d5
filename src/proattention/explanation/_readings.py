"""What Repair read each word of a text as."""

import re
from collections.abc import Iterator

from .._models.reading import Choices, Reading
from .._support.files import Record
from .._support.marks import mark_hidden
from ..defences._repair.defence import Repair

MOST_SHOWN = 3  # of a word's choices, in a sentence


def as_read(text: str, repair: Repair) -> Record:
    reading = repair.read(text)
    return {"text": str(reading), "words": list(_words(text, reading))}


def _words(text: str, reading: Reading) -> Iterator[Record]:
    """Each word that was changed or mixed, with its place in `text` and its choices."""
    mixed = {mixture.start: mixture for mixture in reading.mixtures}
    done = 0
    for word in re.finditer(r"\w+(?:'\w+)*", reading):
        if word.start() < done:
            continue
        choices: Choices
        _, done, choices = mixed.get(word.start()) or (*word.span(), ((word[0], 1.0),))
        start, end = reading.span(word.start(), done)
        if len(choices) > 1 or text[start:end] != choices[0][0]:
            yield {
                "written": text[start:end], "start": start, "end": end,
                "changed": text[start:end] != choices[0][0],
                "choices": [{"word": each, "share": share} for each, share in choices],
            }  # fmt: skip


def in_words(word: Record, original: str) -> str:
    """Such as: dull -> dull 50%, full 23%, pull 7%."""
    choices = [f"{each['word']} {each['share']:.0%}" for each in word["choices"][:MOST_SHOWN]]
    more = ", ..." * (len(word["choices"]) > MOST_SHOWN)
    return f"{mark_hidden(word['written'], original)} -> {', '.join(choices)}{more}"
