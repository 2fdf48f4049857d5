"""The names that people give to columns, splits and sheets: how they are compared and chosen."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from .._support.errors import InputError

# Earlier groups win. Two names of one group in the same table are ambiguous.
LABEL_COLUMNS = (
    ("label", "goldlabel"),
    ("labels", "class", "classindex", "target", "y"),
    ("sentiment", "polarity", "category", "topic", "intent", "emotion", "isduplicate"),
)
TEXT_COLUMNS = (
    ("text", "sentence"),
    ("review", "reviewtext", "content", "body", "description", "tweet", "message", "document"),
)
TITLE_COLUMNS = ("title", "headline")
PAIR_COLUMNS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentencea", "sentenceb"),
    ("text", "textpair"),
    ("question", "sentence"),
    ("question", "passage"),
)
PROMPT_COLUMNS = ("prompt", "request", "goal", "question", "instruction", "behaviour", "behavior")
QUERY_COLUMNS = ("query", "anchor", "question", "text")
PASSAGE_COLUMNS = (
    "positive", "positives", "pos", "positivepassage", "positivepassages", "passage", "document",
    "answer", "context", "textpair",
)  # fmt: skip
ANSWER_COLUMNS = ("answer", "answers", "answerstext", "answertext")
TAG_COLUMNS = ("nertags", "tags", "ner", "entities", "spans")
# In the name of a column of attacked texts.
ATTACKED = re.compile("attack|adversar|perturb|^adv")
_OTHER_COLUMNS = (
    "id", "file", "suffix", "query", "context", "answer", "answers", "tokens", "tags", "nertags",
    "tag", "token", "commenttext", *PROMPT_COLUMNS,
)  # fmt: skip
KNOWN_COLUMNS = frozenset(
    name
    for group in (*LABEL_COLUMNS, *TEXT_COLUMNS, *PAIR_COLUMNS, TITLE_COLUMNS, _OTHER_COLUMNS)
    for name in group
    if name != "y"  # also a label, beside "n"
)
# Validation comes first because GLUE and others hide their test labels.
_HELD_OUT = ({"validation", "valid", "val", "dev"}, {"test"})


def fold(name: str) -> str:
    """Reduce a name to its letters and digits, so that `Sci/Tech` equals `sci_tech`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, folded)) or folded


def quote(value: str) -> str:
    """Show a user's value in a message: short, on one line, with control codes spelt out."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(values: Iterable[str], most: int = 10) -> str:
    """Quote the first few values and count the rest."""
    items = list(values)
    shown = ", ".join(map(quote, items[:most]))
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


class _Preferred(str):
    """A split to take where there is a choice, which other data may ignore."""


TRAINING = _Preferred("train")


def choose_subset(names: Collection[str], wanted: str | None, kind: str) -> str:
    if wanted is None and len(names) == 1:
        return next(iter(names))
    for name in names:
        if wanted is not None and fold(name) == fold(wanted):
            return name
    problem = f"There are several {kind}s" if wanted is None else f"No {kind} is {quote(wanted)}"
    raise InputError(f"{problem}. Choose one with --subset: {listing(names, 30)}.")


def choose_split(names: Collection[str], wanted: str | None) -> str:
    """Pick the named split, or the only held-out one. Names may be file names."""
    if wanted in names:
        return str(wanted)
    if (wanted is None or wanted is TRAINING) and len(names) == 1:
        return next(iter(names))
    for words in _HELD_OUT if wanted is None else (_synonyms(wanted),):
        found = [name for name in names if words & _words(name)]
        if len(found) == 1:
            return found[0]
        if found:
            break
    unclear = found or not wanted or wanted is TRAINING
    problem = "It is unclear which split to use" if unclear else "No such split"
    raise InputError(f"{problem}. Choose one with --split: {listing(names, 30)}.")


def has_splits(names: Collection[str]) -> bool:
    return any(_words(name) & {"train"}.union(*_HELD_OUT) for name in names)


def refuse_unused(split: str | None, subset: str | None) -> None:
    """Ignoring a choice would measure other rows than the user believes."""
    for flag, value in (("split", split), ("subset", subset)):
        if value is not None and value is not TRAINING:
            raise InputError(f"--{flag} {quote(value)} does not apply: this data has no {flag}s.")


def _synonyms(split: str) -> set[str]:
    return next((words for words in _HELD_OUT if split.lower() in words), {split.lower()})


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))
