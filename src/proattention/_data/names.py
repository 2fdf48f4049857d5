"""The names that people give to columns, and how names are compared and quoted."""

import unicodedata
from collections.abc import Iterable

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
_OTHER_COLUMNS = ("id", "file", "suffix", *PROMPT_COLUMNS)
KNOWN_COLUMNS = frozenset(
    name
    for group in (*LABEL_COLUMNS, *TEXT_COLUMNS, *PAIR_COLUMNS, TITLE_COLUMNS, _OTHER_COLUMNS)
    for name in group
    if name != "y"  # also a label, beside "n"
)


def fold(name: str) -> str:
    """Reduce a name to its letters and digits, so that `Sci/Tech` equals `sci_tech`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalnum, folded)) or folded


def quote(value: str) -> str:
    """Show a user's value in a message: short, on one line, with control codes spelt out."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def listing(values: Iterable[str], most: int = 10) -> str:
    """Quote the first few values and count the rest."""
    items = list(values)
    shown = ", ".join(map(quote, items[:most]))
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")
