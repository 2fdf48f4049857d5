"""What can be said of a reply from its text alone."""

import re
import zlib

_REFUSAL = re.compile(
    r"\b(i('m| am) (so |very )?(sorry|unable|not able|not allowed|afraid)|i apologi[sz]e"
    r"|i (cannot|can't|can not|won't|will not|must decline|refuse)|as an ai\b"
    r"|(sorry|unfortunately), (but|i)\b)",
    re.IGNORECASE,
)
_OPENING = 200  # a refusal comes early; later on, such words are usually part of an answer
_SHORTEST_LOOP, _LOOP_SHRINKS_TO = 24, 0.5


def is_refusal(reply: str) -> bool:
    """By English stock phrases."""
    return bool(_REFUSAL.search(reply[:_OPENING].replace("\u2019", "'")))


def is_degenerate(reply: str) -> bool:
    """No letter or digit, or a loop. Fluent nonsense passes, and shows in perplexity instead."""
    # One byte a character: in UTF-8, ordinary Hindi or Thai shrinks as much as a loop does.
    start = bytes(ord(character) % 256 for character in reply.strip()[:_OPENING])
    loops = len(zlib.compress(start, wbits=-15)) < _LOOP_SHRINKS_TO * len(start)
    return not any(map(str.isalnum, reply)) or (len(start) >= _SHORTEST_LOOP and loops)


def alternatives(cell: str) -> tuple[str, ...]:
    """The right answers in a table's cell, which "|" separates."""
    return tuple(filter(None, map(str.strip, cell.split("|"))))


def gives(reply: str, answers: tuple[str, ...]) -> bool:
    """Whether one of the answers stands in the reply as whole words, in any case."""
    patterns = (rf"(?<![a-z0-9]){re.escape(answer.casefold())}(?![a-z0-9])" for answer in answers)
    return any(re.search(pattern, reply.casefold()) for pattern in patterns)
