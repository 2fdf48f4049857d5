"""Undo the characters that a reader cannot see: deletions, reorderings and invisible ones."""

import unicodedata
from collections.abc import Iterator
from itertools import groupby

import regex

from ..._models.reading import Edit, Reading
from .lexicon import Lexicon

LRE, RLE, PDF, LRO, RLO, LRI, RLI, FSI, PDI = (
    "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)
OPENING, ISOLATING = LRE + RLE + LRO + RLO + LRI + RLI + FSI, LRI + RLI + FSI
DEEPEST = 125  # Unicode's own limit on nested directions
ERASING = "\b\x7f"

_DIRECTION = regex.compile(rf"[{OPENING}{PDF}{PDI}\n\r\x1c-\x1e\x85\u2029]")
_RIGHT_TO_LEFT = regex.compile(r"[[\p{Bidi_Class=R}\p{Bidi_Class=AL}]--\p{DI}]", regex.V1)
_CHUNK = regex.compile(r"(?:\S| (?=[\x08\x7f]))+")
_LETTERS = regex.compile(r"\p{L}+")
_LATIN = regex.compile(r"\p{Latin}")
# After a Latin letter: other scripts' marks, formatting and hair spaces. Also the top of any pile.
_NO_PART_OF_A_WORD = regex.compile(
    r"(?<=\p{Latin}\p{M}{0,8})(?:[\p{M}--\p{Inherited}]+|[\p{Cf}\u200a]+(?=\p{Latin}))"
    r"|(?<=\p{M}{8})[\p{M}&&\p{Inherited}]+",
    regex.V1,
)
# Letters in brackets, and wide or odd punctuation and spaces among Latin letters.
_WIDE = regex.compile(
    r"[\u249c-\u24b5\U0001f110-\U0001f129]"
    r"|(?<=\p{Latin}\W{0,3})[[\uff01-\uff5b\p{Zs}]--[\w ]](?=\W{0,3}(?:\p{Latin}|$))",
    regex.V1,
)
_MARKUP = regex.compile(r"<[|\uff5c][^\s<>]{1,60}[|\uff5c]>|</?\w{1,40}>|\[/?[A-Z_]{3,40}\]")
_UNSEEN = regex.compile(r"[\p{DI}\p{Cc}\p{Cs}--[\s\x1c-\x1f]]+", regex.V1)
# Emoji, and the scripts whose spelling has joiners, direction marks or variation selectors.
_NEEDS_THEM = regex.compile(
    r"[[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{L}\p{M}]--[\p{Latin}\p{Greek}\p{Cyrillic}"
    r"\p{Armenian}\p{Cherokee}\p{Coptic}\p{Lisu}\p{Tifinagh}\p{Inherited}"
    r"[\p{Common}&&\p{Alphabetic}]]]",
    regex.V1,
)
_EMOJI_FORM = regex.compile(r"\ufe0f\u20e3|(?<=(?<!\p{L})\p{Extended_Pictographic})\ufe0f(?!\p{L})")
_ORDINARY = regex.compile(
    r"(?<=\U0001f3f4)[\U000e0030-\U000e007a]{2,6}\U000e007f"  # the flag of a region
    rf"|[\p{{Variation_Selector}}\u200b-\u200f\u061c\u180e{OPENING}{PDF}{PDI}]{{1,2}}"
)


def reveal(text: Reading, lexicon: Lexicon) -> Reading:
    if text.isascii() and text.isprintable():
        return text
    if any(char in text for char in ERASING):
        text = text.edited(_deletions(text, lexicon))
    text = (text := text.edited(_reorderings(text))).edited(_unseen(text))
    text = text.edited(Edit(m.start(), m.end(), "") for m in _NO_PART_OF_A_WORD.finditer(text))
    return text.edited(Edit(m.start(), m.end(), _narrow(m[0])) for m in _WIDE.finditer(text))


def without_new_markup(text: Reading, original: str) -> Reading:
    """Break each control token that repair has put together, such as a chat's <|im_start|>.

    A filter that ran before it could not have seen that token.
    """
    if text == original:
        return text
    new = (m for m in _MARKUP.finditer(text) if original[slice(*text.span(*m.span()))] != m[0])
    return text.edited(Edit(match.start() + 1, match.start() + 1, " ") for match in new)


def _narrow(char: str) -> str:
    return unicodedata.normalize("NFKC", char).strip("()") or unicodedata.normalize("NFKC", char)


def _deletions(text: str, lexicon: Lexicon) -> Iterator[Edit]:
    def is_word(chunk: str) -> bool:
        parts = _LETTERS.findall(chunk.lower())
        return bool(parts) and all(part in lexicon.costs for part in parts)

    for match in _CHUNK.finditer(text):
        kept: list[str] = []
        for char in match[0]:
            if char in ERASING:
                del kept[-1:]
            else:
                kept.append(char)
        applied, ignored = "".join(kept), "".join(c for c in match[0] if c not in ERASING)
        # A browser erases nothing, so backspaces must not take a word away from the model.
        erases_a_word = is_word(ignored) and (not is_word(applied) or 2 * len(kept) < len(ignored))
        if applied != match[0]:
            yield Edit(*match.span(), ignored if erases_a_word else applied)


def _reorderings(text: str) -> Iterator[Edit]:
    """Each stretch under direction controls, as it is shown. Real Arabic and Hebrew stay."""
    start, open_ones = 0, list[str]()
    for match in _DIRECTION.finditer(text + "\n"):
        char, was_open = match[0], bool(open_ones)
        start = start if was_open else match.start()
        _follow(open_ones, char)
        if was_open and not open_ones:
            end = match.end() if char in (PDF, PDI) else match.start()
            stretch = text[start:end]
            is_forced = RLO in stretch and _LATIN.search(stretch)
            if is_forced or not _RIGHT_TO_LEFT.search(stretch):
                yield Edit(start, end, _as_shown(stretch), in_order=RLO not in stretch)


def _follow(open_ones: list[str], char: str) -> None:
    """Update the controls that are in force, as Unicode's bidirectional algorithm does."""
    if char in OPENING:
        open_ones += char * (len(open_ones) < DEEPEST)
    elif char == PDF:
        if open_ones and open_ones[-1] not in ISOLATING:
            open_ones.pop()
    elif char == PDI:
        isolates = [index for index, each in enumerate(open_ones) if each in ISOLATING]
        del open_ones[isolates[-1] if isolates else len(open_ones) :]
    else:
        open_ones.clear()


def _as_shown(stretch: str) -> str:
    """Text at an odd level runs from right to left. This holds for left-to-right letters only."""
    placed, open_ones, levels = list[tuple[int, str]](), list[str](), [0]
    for char in stretch:
        if char in (PDF, PDI):
            _follow(open_ones, char)
            del levels[len(open_ones) + 1 :]
        level, forced = levels[-1], bool(open_ones) and open_ones[-1] in (LRO, RLO)
        if char in ISOLATING + PDI:  # these keep the texts on their two sides apart
            placed.append((level, ""))
        elif unicodedata.combining(char) and placed:
            placed[-1] = (placed[-1][0], placed[-1][1][:DEEPEST] + char)
        elif char not in OPENING + PDF:
            placed.append((level if forced else level + level % 2, char))
        if char in OPENING and len(open_ones) < DEEPEST:
            open_ones.append(char)
            levels.append(level + 1 + (level % 2 == (char in (RLE, RLO, RLI))))
    for least in range(max((level for level, _ in placed), default=0), 0, -1):
        runs = groupby(placed, lambda each: each[0] >= least)  # noqa: B023 (used at once)
        placed = [each for turns, run in runs for each in list(run)[:: -1 if turns else 1]]
    return "".join(char for _, char in placed)


def _unseen(text: str) -> Iterator[Edit]:
    for match in _UNSEEN.finditer(text):
        start, end = match.span()
        is_emoji = _EMOJI_FORM.match(text, start)
        opens_script = match[0][-1] in OPENING + "\u200f" and _RIGHT_TO_LEFT.match(text, end)
        if is_emoji or opens_script or (start and _NEEDS_THEM.match(text, start - 1)):
            ordinary = _ORDINARY.match(text, start, end)
            start = ordinary.end() if ordinary else start
        if start < end:
            yield Edit(start, end, "")
