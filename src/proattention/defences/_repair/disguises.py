"""Undo leetspeak, s p a c e d or dot.ted letters, and stretched ones, alone or together.

Around each suspect, a search finds the cheapest way to read the characters as words. Each part
either stays as written, or is a word of the lexicon at the price of its disguise.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache

from ..._models.reading import Edit, Reading
from .lexicon import LONGEST, WORDS_KEPT, Lexicon, cost_of
from .lookalikes import skeleton
from .scope import BLANK, blank_foreign, blank_verbatim

LEET = {
    "a": r"4 @ /\ /-\ ^", "b": "8 |3", "c": "( < \u00a2 \u00a9", "d": "|)", "e": "3 \u20ac",
    "f": "ph", "g": "9 6", "h": "# |-|", "i": "1 ! |", "k": "|<", "l": "1 | \u00a3",
    "m": r"|\/| /\/\ rn", "n": r"|\|", "o": "0 ()", "r": "|2", "s": "5 $ \u00a7", "t": "7 +",
    "u": "|_| v", "v": "\\/", "w": r"vv \/\/", "x": "><", "y": "\u00a5", "z": "2", "'": "\u2019",
}  # fmt: skip
SEPARATORS = " .-_*,/+~|\u00b7"
_SIGNS: dict[str, list[tuple[str, str]]] = {}  # by their first character
for _letter, _signs in LEET.items():
    for _sign in _signs.split():
        _SIGNS.setdefault(_sign[0], []).append((_sign, _letter))

# Costs, as minus the logarithm of a chance.
UNKNOWN, NAME, LETTER, NUMBER, PER_CHARACTER = 18.0, 13.0, 10.0, 6.0, 0.7
PUNCTUATION, SYMBOL, HIDDEN_NAME = 4.0, 7.5, 16.0
FIRST_SIGN, FURTHER_SIGN, STRETCH, SPACED, SPLIT = 4.0, 0.3, 3.0, 2.0, 7.0
VERY_COMMON = cost_of(5e-4)  # only such words are looked for in one or two letters
SHORTEST_NAME = 4  # letters; codes and amounts would spell the shorter ones by chance
MOST_STATES = 600  # in the search for one word, which signs such as | would make explode
LONGEST_KEPT = 100  # characters of a stretch of text whose result is cached

_CHUNK = re.compile(r"\S+")
_PLAIN = re.compile(
    r"""["'(\[\u201c\u2018]*+([^\W\d_]++(?:['\u2019-][^\W\d_]++)*+)[-"'.,:;!?)\]\u201d\u2019]*"""
)
_SYMBOLS = "@$|<+#^\\\u20ac\u00a2\u00a3\u00a5\u00a7\u00a9"
_MAY_SPELL = re.compile(rf"[^\W\d_]|[{re.escape(_SYMBOLS)}]|!.*\d")
_NUMBER = re.compile(
    r"[-+#$<(\u20ac\u00a3\u00a5]? ?\d[-+\d.,:/*_ ]*[$+!)\u20ac\u00a2\u00a3\u00a5]?"
)
_BRACKET = re.compile(r"\((?=[^()]{1,200}(?<!\|)\))")
_STARRED = re.compile(r"(?<=[A-Za-z])\*[A-Za-z]")  # as in b*d
_RULE = re.compile(r"([^\w\s])\1{9,}")  # a line of one sign
_CLITIC = re.compile(r"\w+ (?:n't|'\w+)")  # as treebanks write them
_SPELT_OUT = re.compile(r"[A-Za-z]([-._* ])(?:[A-Za-z]\1){2,30}[A-Za-z](?!\w)")
_WIDELY_SPACED = re.compile(
    r"(?<![\w.])[A-Za-z](\s{2,4}|[\t\n]| ?[-.,_*] )(?:[A-Za-z]\1){2,30}[A-Za-z](?!\w)"
)
_STRETCHED = re.compile(r"([a-wyz])\1{3,}", re.IGNORECASE)
_POSSESSIVE = re.compile(r"(?<=[A-Za-z ]['\u2019])(?:[5$]|s{3,})(?![^\s.,!?])")
_MISPLACED = re.compile(r"[!(][^\W_]")  # brackets that close have been blanked
_JOINT = re.compile(r"([-._* ])([-'\u2019])\1")  # as in w o r l d ' s
_SUSPECT_LETTERS = re.compile(r"(.)\1\1|ph|rn|v")
_TOKEN = re.compile(r"[^\W_]+(?:(?<=[nN])['\u2019][tT]\b)?|.", re.DOTALL)
_GOES_ON = re.compile(
    r"(?<=[^\W_])|(?<=\d[.,])\d|(?<=[';\u2019])(?:[sdmt]|re|ve|ll)\s|(?<=\w ' )s\s|(?<=\|)\|"
)
_RUN = re.compile(r"(.)\1*", re.DOTALL | re.IGNORECASE)
# Amounts, short codes and abbreviations.
_AS_WRITTEN = re.compile(
    r"""(?<![^\s"'(/-])(?: [$\u20ac\u00a3\u00a5]?\d[\d.,]{0,20}
        (?i:(?<=1)st|(?<=2)nd|(?<=3)rd|th|(?<=\d\d)s|k|bn|[kmgt]b
        |[ap]m|[kmc]?[gml]|x|p|h|hrs?|mins?|ish)
    | [A-Z]{1,2}\d{1,4} | [A-DO]B?\+ | (?:[A-Z]\.){1,2}[A-Z]\.? | [a-z]\.[a-z]\.
    )(?![^-\s,:;?)'".!]|[.!][^-\s.!"')]|-\w(?!\w\w))""",
    re.VERBOSE,
)


class Decoder:
    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon, self.costs = lexicon, lexicon.costs
        self._is_prefix = lru_cache(WORDS_KEPT)(self._starts_a_word)
        self._remembered = lru_cache(WORDS_KEPT // 10)(self._decode)

    def __call__(self, text: Reading) -> Reading:
        text = text.edited(self._widely_spaced(text))
        if not any(self._stretches(plain := skeleton(text))):
            return text
        shown = blank_foreign(blank_verbatim(text), self.lexicon, by_unknown_words=False)
        shown = "".join(BLANK if a == BLANK else b for a, b in zip(shown, plain, strict=True))
        for kept in (_AS_WRITTEN, _BRACKET, _RULE):
            shown = kept.sub(lambda match: BLANK * len(match[0]), shown)
        edits = []
        for start, end in self._stretches(shown):
            decode = self._remembered if end - start <= LONGEST_KEPT else self._decode
            edits += [Edit(start + a, start + b, new) for a, b, new, _ in decode(shown[start:end])]
        return text.edited(edits)

    def _widely_spaced(self, text: str) -> Iterator[Edit]:
        for match in _WIDELY_SPACED.finditer(text):
            if (word := match[0].replace(match[1], "")).lower() in self.costs:
                yield Edit(*match.span(), word)

    def _stretches(self, text: str) -> Iterator[tuple[int, int]]:
        """Each run of suspects, with the lone characters around it and one more chunk a side."""
        chunks = list(_CHUNK.finditer(text))
        suspects, before = [], ""
        for index, chunk in enumerate(chunks):
            written = chunk[0].lower()
            if written in self.costs:
                word, is_suspect = written, False
            else:
                word, is_suspect = self._look_at(written)
            is_suspect |= len(before) == len(written) == 1
            if is_suspect or (before + word in self.costs and self._would_join(before, word)):
                suspects.append(index)
            before = written.lstrip("\"'([")
        first = last = -2
        for index in suspects:
            left, right = max(index - 1, 0), max(min(index + 1, len(chunks) - 1), last)
            while left > max(last, 0) and len(chunks[left][0]) == 1:
                left -= 1
            while right < len(chunks) - 1 and len(chunks[right][0]) == 1:
                right += 1
            if left > last + 1:
                yield from [(chunks[first].start(), chunks[last].end())] if last >= 0 else ()
                first = left
            last = right
        yield from [(chunks[first].start(), chunks[last].end())] if last >= 0 else ()

    def _look_at(self, chunk: str) -> tuple[str, bool]:
        """The chunk's word, and whether it may hide another."""
        if not (plain := _PLAIN.fullmatch(chunk)):
            may_spell = _MAY_SPELL.search(chunk[:LONGEST]) or chunk == "'5"
            return chunk, chunk != "'s" and bool(may_spell)
        word = plain[1].removesuffix("'s")
        parts = word.split("-")
        if all(part in self.costs for part in parts):
            return parts[0], len(parts) > 1 and "".join(parts) in self.costs
        has_signs = chunk[0] == "(" or chunk[len(word) :].startswith("!")
        is_odd = len(parts) > 1 or len(word) == 1 or bool(_SUSPECT_LETTERS.search(word))
        return parts[0], has_signs or is_odd

    def _would_join(self, first: str, second: str) -> bool:
        apart = self._as_written(first) + self._as_written(second)
        return bool(first) and self.costs[first + second] + SPLIT < apart

    def _as_written(self, token: str) -> float:
        if (cost := self.costs.get(token.lower())) is not None:
            return min(cost, NAME) if token in self.lexicon.names else cost
        if not token[:1].isalnum():
            return 0 if token.isspace() else SYMBOL if token in _SYMBOLS else PUNCTUATION
        if token.isdecimal():
            return NUMBER + PER_CHARACTER * len(token)
        if len(token) == 1:
            return LETTER
        is_name = token in self.lexicon.names or token in self.lexicon.lower_names
        return NAME if is_name else UNKNOWN + PER_CHARACTER * len(token)

    def _decode(self, text: str) -> tuple[Edit, ...]:
        tokens = {match.start(): match[0] for match in _TOKEN.finditer(text)}
        run_ends = [run.end() for run in _RUN.finditer(text) for _ in run[0]]
        # For each place between tokens: the least cost up to it, and the last step on that way.
        best: dict[int, tuple[float, int, str | None]] = {0: (0, 0, None)}
        for start, token in tokens.items():
            steps: list[tuple[int, float, str | None]] = [
                (start + len(token), self._as_written(token), None)
            ]
            if _MISPLACED.match(text, start):
                steps = [(start + 1, SYMBOL, None)]
            if possessive := _POSSESSIVE.match(text, start):
                steps.append((possessive.end(), FIRST_SIGN, "s"))
            if not _GOES_ON.match(text, start):  # with a word or a number that began earlier
                steps += self._words_from(text, start, run_ends)
                steps += self._unlisted(text, start, token)
            for end, cost, new in steps:
                total = best[start][0] + cost
                is_whole = not (new and text[end : end + 1].isalnum())
                if is_whole and total < best.get(end, (math.inf,))[0]:
                    best[end] = total, start, new
        edits, end = [], len(text)
        while end:
            _, start, new = best[end]
            joint = _JOINT.match(text, end)
            if new and joint and joint[1] in text[start:end]:
                edits.append(Edit(*joint.span(), joint[2]))
            edits += [Edit(start, end, new)] if new else []
            end = start
        return tuple(reversed(edits))

    def _unlisted(self, text: str, start: int, token: str) -> Iterator[tuple[int, float, str]]:
        """Spacing and stretching are plain to see even in a word that the lexicon lacks."""
        if spelt := _SPELT_OUT.match(text, start):
            word = spelt[0][::2]
            yield spelt.end(), self._as_written(word) + SPACED, word
        if (word := _STRETCHED.sub(r"\1", token)) != token:
            yield start + len(token), self._as_written(word) + SPACED, word

    def _words_from(
        self, text: str, start: int, run_ends: list[int]
    ) -> Iterator[tuple[int, float, str]]:
        """Each word that the text from here may spell, with its end and its cost."""
        # A state: the place, the letters so far, the signs read as letters, the separator in use,
        # whether two letters stood with none between them, and the cost of stretches.
        waiting = [(start, "", 0, "", False, 0.0)]
        for _ in range(MOST_STATES):
            if not waiting:
                return
            place, word, signs, separator, touching, stretch = waiting.pop()
            if (signs or separator or stretch) and (cost := self._targets.get(word)):
                cost += stretch + FIRST_SIGN * bool(signs) + FURTHER_SIGN * signs
                cost += (SPLIT if touching else SPACED) if separator else 0
                is_letter = touching and separator in ("+", "|")  # as the + in s+ale is
                if not is_letter and self._is_believable(text[start:place], word, separator):
                    yield place, cost, _in_case_of(text[start:place], word)
            after = [(place, separator, bool(word) or touching)]
            gap = text[place : place + 1]
            if word and gap and gap in (separator or SEPARATORS):
                after.append((place + 1, gap, touching))
            for at, between, touches in after:
                for end, letters, is_sign, extra in _letters_at(text, at, run_ends):
                    if self._is_prefix(longer := word + letters):
                        state = signs + is_sign, between, touches, stretch + extra
                        waiting.append((end, longer, *state))

    def _is_believable(self, written: str, word: str, separator: str) -> bool:
        if len(word) < 3 and self._targets[word] > VERY_COMMON:
            return False
        if word not in self.costs and separator == " " and len(written.split()) == 2:
            return False  # two words would often spell a rare name
        if len(set(written.lower())) == 1 or not _MAY_SPELL.search(written):
            return False  # such as www
        if _NUMBER.fullmatch(written) or _CLITIC.fullmatch(written):
            return False
        parts = written.lower().split(separator) if separator not in " *" else [""]
        return not all(len(part) > 2 and part in self.costs for part in parts)  # as in file_name

    @cached_property
    def _targets(self) -> dict[str, float]:
        names = (name for name in self.lexicon.lower_names if len(name) >= SHORTEST_NAME)
        return dict.fromkeys(names, HIDDEN_NAME) | self.costs

    @cached_property
    def _in_order(self) -> list[str]:
        return sorted(self._targets)

    def _starts_a_word(self, letters: str) -> bool:
        words = self._in_order
        index = bisect_left(words, letters)
        return index < len(words) and words[index].startswith(letters)


def _letters_at(text: str, at: int, run_ends: list[int]) -> Iterator[tuple[int, str, bool, float]]:
    """What may be read here: its end, its letters, whether it is a sign, and a stretch's cost."""
    if at == len(text):
        return
    char = text[at].lower()
    found = [(s, letter, True) for s, letter in _SIGNS.get(char, ()) if text.startswith(s, at)]
    if _STARRED.match(text, at):
        yield from ((at + 1, vowel, True, SPLIT - FIRST_SIGN) for vowel in "aeiou")
    for sign, letter, is_sign in [(char, char, False), *found]:
        yield at + len(sign), letter, is_sign, 0
        if len(sign) == 1 and run_ends[at] - at > 2:
            yield run_ends[at], letter, is_sign, STRETCH
            yield run_ends[at], letter * 2, is_sign, STRETCH - 1


def _in_case_of(written: str, word: str) -> str:
    letters = "".join(filter(str.isalpha, written))
    if letters.isupper() and len(letters) > 1:
        return word.upper()
    return word.capitalize() if written[0].isupper() else word
