"""Undo letters that only look like Latin ones, and marks that are piled on letters."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice, product

import regex

from ..._models.reading import Edit, Reading
from .lexicon import LONGEST, WORDS_KEPT, Lexicon, bundled_lines, cost_of
from .scope import BLANK, blank_foreign, without_accents

USUAL = cost_of(1e-7)
MOST_SPELLINGS, MICRO, AS_EMOJI = 64, "\u03bc", "\ufe0f"
# Where a character passes for more than one letter.
_ALSO = {"\u04cf": "li", "\u01c0": "li", "\u0406": "Il", "\u0399": "Il", "\u04c0": "Il"}

_WORD = regex.compile(r"[\p{Alphabetic}\p{Nd}][\p{Alphabetic}\p{Nd}\p{M}]*")
_SENTENCE = regex.compile(r"(?:[^.!?\n]|[.!?](?=\S))+")
_OTHER_SCRIPT = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.V1)
_LATIN = regex.compile(r"[\p{Latin}[\p{Common}&&\p{Alphabetic}]]", regex.V1)
_GREEK_SYMBOL = regex.compile(r"^[\u03b1-\u03be\u03c0-\u03c9]|[\u03b1-\u03be\u03c0-\u03c9]$")
_WHOLLY_OTHER = regex.compile(
    rf"(?<![^\s\"'(]){_OTHER_SCRIPT.pattern}{{2,}}+(?![^\s.,:;?\"')])", regex.V1
)
_MARKS = regex.compile(r"[\p{M}&&\p{Inherited}--[\u20e3\ufe0f]]+", regex.V1)
_STRAY_MARKS = regex.compile(rf"(?<=[ -/:-@\[-`{{-~]){_MARKS.pattern}", regex.V1)
_PHONETIC = regex.compile(r"[\u0260-\u02af\u1d00-\u1dbf\ua720-\ua7ff]")  # and small capitals
_NAMED_AFTER = regex.compile(r"LATIN (SMALL|CAPITAL) LETTER (?:\w+ )?([A-Z])(?: WITH .*)?")


@cache
def _table() -> dict[int, str]:
    return {ord(line[0]): line[2:] for line in bundled_lines("lookalikes")}


def fold(text: Reading, lexicon: Lexicon) -> Reading:
    if text.isascii():
        return text
    text = text.edited(Edit(*match.span(), "") for match in _STRAY_MARKS.finditer(text))
    own_language = blank_foreign(text, lexicon, by_unknown_words=False)
    return text.edited(
        edit
        for sentence in _SENTENCE.finditer(text)
        for edit in _folds(text, *sentence.span(), own_language[sentence.start()] == BLANK, lexicon)
    )


def _folds(text: str, start: int, end: int, is_foreign: bool, lexicon: Lexicon) -> Iterator[Edit]:
    every = list(_WORD.finditer(text, start, end))
    words = [(match, _in_latin(match[0], lexicon)) for match in every if not match[0].isascii()]
    others = [(match[0], new) for match, new in words if not _LATIN.search(match[0])]
    with_latin = sum(bool(_LATIN.search(match[0])) for match in every)
    real = set() if with_latin > len(others) else _real_scripts(others, lexicon)
    for match, new in words:
        word = match[0]
        if new is None or new == word or word[1:] == AS_EMOJI:
            continue
        if not _LATIN.search(word):
            is_symbol = len(word) <= 2 and _GREEK_SYMBOL.match(word)
            may_be_real = _script(word) in real or (not with_latin and len(word) < 4)
            passes = _is_word(new, lexicon) or word.isupper() or len(set(map(_script, word))) > 1
            is_disguise = (passes and not (is_symbol or may_be_real)) or word.isdecimal()
        elif _OTHER_SCRIPT.search(word):
            is_alone = len(_OTHER_SCRIPT.findall(word)) == 1
            has_symbol = is_alone and _GREEK_SYMBOL.search(word)  # as in TNF-alpha
            is_unit = len(word) == 2 and word[0] == MICRO
            is_disguise = not is_unit and (not has_symbol or _is_word(new, lexicon))
        else:
            is_disguise = not _has_real_accents(word, new, is_foreign, lexicon)
        if is_disguise:
            yield Edit(match.start(), match.end(), new)


def _real_scripts(words: list[tuple[str, str | None]], lexicon: Lexicon) -> set[str]:
    """Those in which a third of the words, as written and in Latin letters, pass for no word."""
    votes = Counter[str]()
    for word, new in words:
        if new is None or len(word) > 1:
            votes[_script(word)] += -1 if new and _is_word(new, lexicon) else 2
    return {script for script, vote in votes.items() if vote >= 0}


def skeleton(text: str) -> str:
    """Of the same length: each look-alike as its Latin letter, and real other scripts blanked.

    `fold` leaves a look-alike that makes no word, as among leetspeak or spaced letters.
    """
    if text.isascii():
        return text
    words = _WHOLLY_OTHER if _LATIN.search(text) else _WORD
    real = set(map(_script, words.findall(text)))

    def shown(match: regex.Match[str]) -> str:
        word = match[0]
        if _script(word) in real - {"DIGIT"} and not _LATIN.search(word):
            return BLANK * len(word)
        return word if word.isascii() else "".join(map(_one_letter, word))

    return _WORD.sub(shown, text)


def _one_letter(char: str) -> str:
    letters = _letters_for(char)
    if len(letters) > 1:
        return "|"  # leetspeak for both i and l
    return letters[0] if letters and len(letters[0]) == 1 else char


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


def _is_word(word: str, lexicon: Lexicon) -> bool:
    is_usual = lexicon.costs.get(word.lower(), USUAL) < USUAL
    return is_usual or len(word) == 1 or word in lexicon.names


def _has_real_accents(word: str, bare: str, is_foreign: bool, lexicon: Lexicon) -> bool:
    """For a word of Latin letters. Typefaces and piles of marks are never real spelling."""
    word = unicodedata.normalize("NFC", word)
    marks = sum(map(len, _MARKS.findall(word)))
    if unicodedata.normalize("NFKC", word) != word or marks > is_foreign * len(word) / 2:
        return False
    if is_foreign or word in lexicon.names or word.lower() in lexicon.costs:
        return True
    if _PHONETIC.search(word):
        return False
    is_name = word.istitle() and (bare in lexicon.names or bare.lower() not in lexicon.costs)
    return is_name or not _is_word(bare, lexicon)


def _in_latin(word: str, lexicon: Lexicon) -> str | None:
    """The likeliest plain spelling, or None if its letters do not pass for Latin ones."""
    letters = [_letters_for(char) for char in _MARKS.sub("", word)]
    if not all(letters):
        if 2 * len(_LATIN.findall(word)) <= len(letters):
            return None
        letters = [_letters_for(char) or (char,) for char in _MARKS.sub("", word)]
    most = MOST_SPELLINGS if len(letters) <= LONGEST else 1
    spellings = map("".join, islice(product(*letters), most))
    return min(spellings, key=lambda each: lexicon.costs.get(each.lower(), 100))


@lru_cache(WORDS_KEPT)
def _letters_for(char: str) -> tuple[str, ...]:
    if char.isascii():
        return (char,)
    if char in _ALSO:
        return tuple(_ALSO[char])
    if (plain := without_accents(char).translate(_table())).isascii():
        return (plain,)
    named = _NAMED_AFTER.fullmatch(unicodedata.name(char, ""))
    return (named[2] if named[1] == "CAPITAL" else named[2].lower(),) if named else ()
