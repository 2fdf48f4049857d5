"""The parts of a text that Repair leaves alone: addresses, code and other languages."""

import re
import unicodedata
from collections.abc import Iterator

from .lexicon import LONGEST, Lexicon, cost_of

COMMON = cost_of(1e-5)
BLANK = "\0"  # stands for each character that is left alone
_SUFFIXES = "com|org|net|edu|gov|io|ai|co|uk|de|ca|fr|ru|jp|cn|au|nl|xyz|info|app|dev|biz"
_SUFFIXES += "|py|js|ts|md|txt|csv|json|html?|pdf|png|jpg|exe"
# Each starts only at the start of a run, or is bounded, so that time is linear in the text.
_VERBATIM = re.compile(
    rf"""```.{{0,5000}}?``` | (?<!`)`[^`\n]{{1,200}}`(?!`)
    | \[[A-Z]{{3,4}}\] | </?[a-z]{{1,12}}>
    | (?<!\S)(?=\S*?(?: :// | www\. | \w@[\w-]{{1,63}}\.[a-z]{{2}} | \w\w\.(?:{_SUFFIXES})\b
        | \w\.[a-z]{{2,6}}/\w | \w=[\w"'] | \w\w\(\w{{0,40}}\)[;.,]?(?!\S)
        | [{{}}] | \w::\w
        | (?<![\w|\\])[/\\]\w{{2,40}}[/\\]\w
    ))\S+""",
    re.VERBOSE | re.DOTALL,
)
_MAY_BE_VERBATIM = re.compile(r"[`\[<@={}/\\]|\w[.(:]\S")
_VIETNAMESE = re.compile("[\u01a1\u01b0\u1ea3-\u1eb7\u1ebf-\u1ec9\u1ecf-\u1ee3\u1ee7-\u1ef1]")
_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=\S))+")
_LATIN_WORD = re.compile(
    r"(?<![^\s\"'(\u00a1\u00bf\u00ab])[a-zA-Z\u00c0-\u024f\u1e00-\u1eff]{2,}+\b"
)


def without_accents(word: str) -> str:
    parts = unicodedata.normalize("NFD", word)
    return "".join(char for char in parts if not unicodedata.combining(char))


def blank_verbatim(text: str) -> str:
    if not _MAY_BE_VERBATIM.search(text):
        return text
    return _VERBATIM.sub(lambda match: BLANK * len(match[0]), text)


def blank_foreign(text: str, lexicon: Lexicon, by_unknown_words: bool) -> str:
    """Blank each sentence that has more words of other languages than of the lexicon's."""

    def judged(sentence: re.Match[str]) -> str:
        words = _LATIN_WORD.findall(sentence[0])
        doubtful = [word for word in words if _is_doubtful(word.lower(), lexicon)]
        if not doubtful:
            return sentence[0]
        own = sum(0.5 + 0.5 * (len(w) > 2) for w in words if not _is_doubtful(w.lower(), lexicon))
        if own >= 2 * len(doubtful):  # no vote could outweigh them
            return sentence[0]
        votes = list(_votes(doubtful, lexicon, by_unknown_words))
        enough = sum(vote for vote in votes if vote > 0) >= 2
        return BLANK * len(sentence[0]) if enough and sum(votes) > own else sentence[0]

    return _SENTENCE.sub(judged, text)


def _is_doubtful(word: str, lexicon: Lexicon) -> bool:
    return word in lexicon.foreign or word not in lexicon.costs


def _votes(words: list[str], lexicon: Lexicon, by_unknown_words: bool) -> Iterator[float]:
    """Above 0 for another language. A word that may be a typo of a common one says little."""
    for written in words:
        word = written.lower()
        listed = word in lexicon.foreign or bool(_VIETNAMESE.search(word))
        if not listed and (len(word) > LONGEST or not written.islower()):
            continue
        bare = without_accents(word)
        sources = lexicon.near(word) if bare == word else (bare,)
        may_be_typo = any(lexicon.costs.get(each, COMMON) < COMMON for each in sources)
        if listed:
            yield 1 if may_be_typo else 2
        elif may_be_typo:
            yield -0.5
        elif by_unknown_words or bare != word:
            yield 1
