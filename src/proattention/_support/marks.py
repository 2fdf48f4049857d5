"""Spell out the characters with which a text could hide an edit or reorder a line."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

# Control codes but for tab and newline, surrogates, and Unicode's default-ignorable code points.
_HIDDEN = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0"
    "\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_EMOJI = (
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2190-\u23ff\u24c2\u25a0-\u2bff\u3030\u303d"
    "\U0001f000-\U0001faff]"
)
_JOINING = "[\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff\u1820-\u18af]"
_ACCENT = "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f]"
_ORDINARY_USES = (
    f"(?<={_EMOJI})[\ufe0e\ufe0f]?\u200d(?={_EMOJI})",
    f"(?<={_EMOJI})[\ufe0e\ufe0f]",
    "(?<=[0-9#*])\ufe0f(?=\u20e3)",  # keycaps
    "(?<=\U0001f3f4)[\U000e0061-\U000e007a]{5}\U000e007f",  # the flags of Britain's countries
    f"(?<={_JOINING})[\u200c\u200d]",  # as in Persian and Hindi
    "(?<=[\u1820-\u18af])[\u180b-\u180f]",  # Mongolian letter forms
    "(?<=[\u3400-\u9fff])[\ufe00-\ufe02\U000e0100-\U000e01ef]",  # variants of an ideograph
)
# No language piles more than three accents on a letter, and a tall pile covers other lines.
_SUSPECT = re.compile(
    f"(?![ -~])(?:{'|'.join(_ORDINARY_USES)}|(?P<hidden>{_HIDDEN}|(?<={_ACCENT}{{3}}){_ACCENT}))"
)
_UNSEEN = re.compile(_HIDDEN)


def mark_hidden(text: str, original: str | None = None, ends: tuple[str, str] = ("<", ">")) -> str:
    """A text that is safe to show, with each invisible character spelt out, as in <U+200B>.

    If it is an edit of `original`, the look-alike letters that were put in are marked too, as the
    letter, a colon and its code. Other languages, accents and emoji stay as they are.
    """
    return "".join(marked_characters(text, original, ends))


def marked_characters(
    text: str, original: str | None = None, ends: tuple[str, str] = ("<", ">")
) -> list[str]:
    """What `mark_hidden` shows for each character, for a caller that cuts the text at offsets."""
    places = {match.start() for match in _SUSPECT.finditer(text) if match["hidden"]}
    if original is not None and not (text.isascii() and original.isascii()):
        places.update(_put_in(text, original))
    shown = list(text)
    for at in places:
        shown[at] = _name(text[at]).join(ends)
    return shown


def _name(character: str) -> str:
    code = f"U+{ord(character):04X}"
    right_to_left = unicodedata.bidirectional(character) in ("R", "AL", "AN")
    return code if _is_unseen(character) or right_to_left else f"{character}:{code}"


def _is_unseen(character: str) -> bool:
    return bool(_UNSEEN.match(character)) or unicodedata.category(character)[0] in "MZ"


def _put_in(text: str, original: str) -> Iterator[int]:
    """Where an edit brought a character that a reader could overlook or take for another."""
    from rapidfuzz.distance import Levenshtein  # which `import proattention` skips

    spaces = [-1, *(match.start() for match in re.finditer(r"\s", original)), len(original)]
    letters: dict[tuple[int, int], set[str]] = {}
    for edit in Levenshtein.opcodes(original, text):
        if edit.tag in ("insert", "replace"):
            start = spaces[bisect_left(spaces, edit.src_start) - 1] + 1
            end = spaces[bisect_right(spaces, edit.src_end - 1)]
            if (start, end) not in letters:
                letters[start, end] = set(original[start:end])
            for at in range(edit.dest_start, edit.dest_end):
                if _is_foreign(text[at], letters[start, end]):
                    yield at


def _is_foreign(character: str, word: set[str]) -> bool:
    """`word` holds the original's characters there. One of those has only moved."""
    if character in word:
        return False
    if character.isascii():
        scripts = {unicodedata.name(c, "?").split()[0] for c in word if c.isalpha()}
        return character.isalpha() and bool(scripts) and "LATIN" not in scripts
    plain = unicodedata.normalize("NFKC", character)
    return _is_unseen(character) or character.isalnum() or plain.isalnum()
