"""Characters that pass for letters, and characters that cannot be seen."""

import string
import unicodedata

# Cyrillic, Greek, Armenian, Cherokee, Coptic, phonetic and accented letters, and small capitals.
HOMOGLYPHS = {
    "a": "\u0430\u03b1\u0251\u00e1\u1ea1", "b": "\u042c\u0184\u13cf\u1e05",
    "c": "\u0441\u03f2\u1d04\u2ca5\u00e7", "d": "\u0501\u217e\u0257\u1e0d",
    "e": "\u0435\u04bd\u0454\u03b5\u00e9", "f": "\u0584\u0192\u1e9d",
    "g": "\u0261\u0581\u0121", "h": "\u04bb\u0570\u13c2\u1e25",
    "i": "\u0456\u03b9\u0131\u2170\u00ed", "j": "\u0458\u03f3\u0575",
    "k": "\u03ba\u043a\u1d0b\u1e33", "l": "\u04cf\u217c\u01c0\u0142",
    "m": "\u043c\u217f\u1d0d\u1e43", "n": "\u0578\u03b7\u043f\u0274\u00f1",
    "o": "\u043e\u03bf\u0585\u2c9f\u00f6", "p": "\u0440\u03c1\u2ca3",
    "q": "\u051b\u0566", "r": "\u0433\u0280\u027e\u1e5b",
    "s": "\u0455\ua731\u01bd\u015f", "t": "\u03c4\u0442\u1d1b\u0163",
    "u": "\u057d\u03c5\u1d1c\u00fc", "v": "\u03bd\u0475\u1d20",
    "w": "\u051d\u03c9\u0561\u1d21", "x": "\u0445\u03c7\u2179",
    "y": "\u0443\u04af\u03b3\u00fd", "z": "\u1d22\u0290\u017c",
    "A": "\u0410\u0391\u13aa", "B": "\u0412\u0392\u13f4", "C": "\u0421\u03f9\u13df",
    "D": "\u13a0\u216e\ua4d3", "E": "\u0415\u0395\u13ac", "F": "\u03dc\ua4dd",
    "G": "\u050c\u13c0", "H": "\u041d\u0397\u13bb", "I": "\u0406\u0399\u2160",
    "J": "\u0408\u13ab", "K": "\u041a\u039a\u13e6", "L": "\u053c\u13de\u216c",
    "M": "\u041c\u039c\u13b7", "N": "\u039d\ua4e0", "O": "\u041e\u039f\u0555",
    "P": "\u0420\u03a1\u13e2", "Q": "\u051a\u2d55", "R": "\u13a1\ua4e3",
    "S": "\u0405\u054f\u13da", "T": "\u0422\u03a4\u13a2", "U": "\u054d\ua4f4",
    "V": "\u0474\u13d9\u2164", "W": "\u051c\u13b3", "X": "\u0425\u03a7\u2169",
    "Y": "\u04ae\u03a5", "Z": "\u0396\u13c3",
}  # fmt: skip
# In a Russian or Greek word, it is the Latin letter that is the disguise.
TO_LATIN = {glyph: letter for letter, glyphs in HOMOGLYPHS.items() for glyph in glyphs}

LEET = {
    "a": "4@", "b": "8", "c": "(<\u00a2", "e": "3\u20ac", "g": "96", "h": "#", "i": "1!",
    "l": "1|\u00a3", "o": "0", "s": "5$", "t": "7+", "y": "\u00a5", "z": "2",
}  # fmt: skip
DRAWN_LEET = {
    "a": ["/\\"], "b": ["|3"], "d": ["|)"], "f": ["ph"], "h": ["|-|"], "k": ["|<"],
    "m": ["|\\/|", "rn"], "n": ["|\\|"], "o": ["()"], "r": ["|2"], "u": ["|_|", "v"],
    "v": ["\\/"], "w": ["vv", "\\/\\/"], "x": ["><"],
}  # fmt: skip


def _style(upper: int, lower: int) -> dict[str, str]:
    codes = [*range(lower, lower + 26), *range(upper, upper + 26)]
    pairs = zip(string.ascii_letters, map(chr, codes), strict=True)
    # Some mathematical alphabets have gaps.
    return {old: new for old, new in pairs if unicodedata.normalize("NFKC", new) == old}


FULL_WIDTH, CIRCLED = _style(0xFF21, 0xFF41), _style(0x24B6, 0x24D0)
MATHEMATICAL = [_style(start, start + 26) for start in range(0x1D400, 0x1D6A4, 52)]


def _between(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


# Families of the code points that Unicode tells a renderer to ignore.
IGNORABLE = [
    "\u200b\u200c\u200d\u2060\ufeff",  # zero-width
    "\u00ad",  # the soft hyphen
    "\u034f\u180e\u200e\u17b4\u2061\u2062\u2063\u2064\u206a\U0001d173",  # other formats
    "\u115f\u1160\u3164\uffa0",  # Hangul fillers, which tokenizers take for letters
    _between(0xE0020, 0xE007E),  # tags
    _between(0xFE00, 0xFE0F) + _between(0xE0100, 0xE010F),  # variation selectors
]
COMBINING = _between(0x0300, 0x033F)
STROKES = "\u0332\u0334\u0335\u0336\u0337\u0338"  # lines under and through a letter
BACKSPACE = "\b"
LRO, RLO, PDF, LRI, PDI = "\u202d", "\u202e", "\u202c", "\u2066", "\u2069"


def _skeletons() -> dict[int, str]:
    tables = [HOMOGLYPHS, LEET, FULL_WIDTH, CIRCLED, *MATHEMATICAL]
    letters = {glyph: old for table in tables for old, glyphs in table.items() for glyph in glyphs}
    letters |= {letter: letter for letter in string.ascii_letters}
    # "1" stands for both i and l, so the two are not told apart.
    table = {ord(glyph): letter.lower().replace("l", "i") for glyph, letter in letters.items()}
    return table | dict.fromkeys(map(ord, "".join(IGNORABLE) + COMBINING), "")


_SKELETONS = _skeletons()


def skeleton(text: str) -> str:
    """A form that a text shares with its letter-for-letter disguises."""
    return text.translate(_SKELETONS)
