"""The settings of Repair, and the order of its steps."""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..._models.mixing import check_mixable, is_mixable
from ..._models.reading import Reading
from ..._support.checks import check_choice, check_number, listed
from ..._support.errors import InputError
from ..._support.files import Record, expanded, read_json, save_text
from ..._support.kinds import CHAT, TEXT
from ...attacks.text._words import WORD, Texts
from .._protocol import Defence
from .._target import Target
from .lexicon import OWN_WORD, THESAURI, Lexicon

if TYPE_CHECKING:
    from .disguises import Decoder
    from .words import WordReader

FORMAT, FILE_NAME = 1, "repair.json"
LEXICONS = ("english", "none")
LEAST_COUNT = 2  # a word that a corpus has once may itself be a typo
MOST_ODDS = 1000


@dataclass(frozen=True, kw_only=True, repr=False)
class Repair(Defence):
    """Read each word as the words that it may have been before an attack.

    Hidden and look-alike characters are undone exactly. Leetspeak, spaced and stretched letters
    become the likeliest words. A word that may be a typo or a synonym reaches the model as a
    weighted mean of embeddings. A text generator gets only the first of these steps.

    Attributes:
        typo: The odds that a word is a typo of another, against its being as written.
        synonym: The odds that it stands for a word that a thesaurus lists. 0.5 is a usual value.
        keep: The least share that a real word keeps as it is written.
        soft: False gives the model only the likeliest word, as a spelling corrector would.
        words: More words to know: a list, a mapping to each word's share of all running words,
            or a text file with one word a line. See also `from_corpus`.
        thesaurus: More replacements: a mapping from a word to those that may stand for it, or a
            text file with a word and then its replacements on each line.
        thesauri: The bundled ones to use, of "neighbours" and "wordnet".
        lexicon: "english", or "none" to know only `words`.
    """

    typo: float = 0.1
    synonym: float = 0.0
    keep: float = 0.5
    soft: bool = True
    words: Any = ()
    thesaurus: Any = ()
    thesauri: Sequence[str] = THESAURI
    lexicon: str = "english"

    name = "repair"
    inputs = (TEXT, CHAT)

    def __post_init__(self) -> None:
        for name in ("typo", "synonym"):
            check_number(name, getattr(self, name), zero=True, below=MOST_ODDS)
        check_number("keep", self.keep, zero=True, below=1)
        if not isinstance(self.soft, bool):
            raise InputError(f"soft must be true or false; got {self.soft!r:.60}")
        check_choice("lexicon", self.lexicon, LEXICONS)
        for each in (thesauri := tuple(listed(self.thesauri))):
            check_choice("thesaurus", each, THESAURI)
        # Files are read now, so that a saved model holds the words and not a path.
        vars(self).update(
            typo=float(self.typo), synonym=float(self.synonym), thesauri=thesauri,
            words=_read_words(self.words), thesaurus=_read_thesaurus(self.thesaurus),
        )  # fmt: skip
        if self.synonym and not self.soft:
            raise InputError("synonyms can only be mixed in, so synonym needs soft=True")
        if self.thesaurus and not self.synonym:
            raise InputError("a thesaurus does nothing while synonym is 0; try synonym=0.5")

    @classmethod
    def from_corpus(cls, texts: Iterable[str], **settings: Any) -> Self:
        """Also know each word that these clean texts have at least twice, at its frequency."""
        if not (shares := corpus_shares(listed(texts))):
            raise InputError("the corpus has no word that occurs twice; give the texts themselves")
        return cls(words=shares | dict(_read_words(settings.pop("words", ()))), **settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings to a JSON file, or to repair.json inside an existing folder."""
        content = json.dumps({"format": FORMAT} | self.to_dict(), ensure_ascii=False)
        save_text(_file_at(path), content + "\n", "the settings")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` or `tune` wrote, or a folder that holds one."""
        stored = read_json(source := _file_at(path))
        if not isinstance(stored, dict) or stored.pop("name", None) != cls.name:
            raise InputError(f"{source} does not hold settings of Repair")
        if (version := stored.pop("format", None)) != FORMAT:
            raise InputError(
                f"{source} is in format {version!r:.40}; this release reads format {FORMAT}"
            )
        if unknown := sorted(stored.keys() - {each.name for each in fields(cls)}):
            raise InputError(f"{source} has a setting that Repair lacks: {unknown[0]:.60}")
        return cls(**stored)

    @property
    def covers(self) -> str:  # type: ignore[override]
        if self.lexicon == "none" and not self.words:
            return "hidden and look-alike characters"
        parts = ["leetspeak, spaced and stretched letters"]
        parts += ["one typo in a word"] * bool(self.typo)
        parts += ["in part, the synonyms in its thesauri"] * bool(self.synonym)
        language = "English" if self.lexicon == "english" else "your own"
        return (
            f"hidden and look-alike characters; and for {language} words, except in a text "
            f"generator: {'; '.join(parts)}"
        )

    @property
    def does_not_cover(self) -> str:  # type: ignore[override]
        synonyms = "synonyms that it does not list" if self.synonym else "synonyms"
        return (
            f"{synonyms}, rewording, added words, or what passes for a name, a number, code or "
            "another language; an attacker who knows it and picks the worst typos still "
            "usually wins"
        )

    def read(self, text: str) -> Reading:
        """The repaired text. Its `span(start, end)` gives a part's place in the text as given."""
        if not isinstance(text, str):
            raise InputError(f"repair reads one text; got {text!r:.60}")
        return self._word_reader(self._undisguised(text))

    def defend(self, inputs: Any, target: Target) -> Any:
        if target.kind == CHAT:
            return target([str(self._revealed(message)) for message in inputs])
        # Mixtures would not survive a later defence that cuts the text, so words are read last.
        last = replace(target, run=partial(self._run, target.run))
        return last([tuple(map(self._undisguised, texts)) for texts in inputs])

    def prepare(self, target: Target, ordinary: Sequence[Any]) -> Defence:
        if target.kind == TEXT and self.soft:
            try:
                check_mixable(target.model, target.tokenizer)
            except InputError as error:
                raise InputError(f"repair cannot serve this model: {error}") from error
        return self

    def _run(self, run: Any, inputs: Sequence[Texts]) -> Any:
        def read(text: str) -> Reading:
            return self._word_reader(text if isinstance(text, Reading) else Reading(text))

        return run([tuple(map(read, texts)) for texts in inputs])

    def _revealed(self, text: str) -> Reading:
        from .hidden import reveal, without_new_markup  # their patterns take long to compile
        from .lookalikes import fold

        lexicon = self._word_reader.lexicon
        return without_new_markup(fold(reveal(Reading(text), lexicon), lexicon), text)

    def _undisguised(self, text: str) -> Reading:
        return self._decoder(self._revealed(text))

    @cached_property
    def _word_reader(self) -> "WordReader":
        from .words import WordReader

        lexicon = _lexicon(self.lexicon, self.words, self.thesauri, self.thesaurus)
        return WordReader(lexicon, self.typo, self.synonym, self.keep, self.soft)

    @cached_property
    def _decoder(self) -> "Decoder":
        from .disguises import Decoder

        return Decoder(self._word_reader.lexicon)

    def __getstate__(self) -> Record:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __repr__(self) -> str:
        return f"Repair{str(self).removeprefix(self.name)}"

    def __str__(self) -> str:
        shown = [f"typo={self.typo:g}", f"synonym={self.synonym:g}"]
        for name in ("keep", "soft", "thesauri", "lexicon"):
            shown += [f"{name}={getattr(self, name)}"] * (
                getattr(self, name) != getattr(Repair, name)
            )
        shown += [f"{len(self.words):,} more words"] * bool(self.words)
        shown += [f"{len(self.thesaurus):,} more thesaurus entries"] * bool(self.thesaurus)
        return f"{self.name}({', '.join(shown)})"


def repair_for(model: Any, tokenizer: Any) -> Repair:
    """The default. It is soft wherever the model allows, and `status` shows when it is not."""
    return Repair(soft=is_mixable(model, tokenizer))


def corpus_shares(texts: Iterable[str]) -> dict[str, float]:
    counts = Counter(word for text in texts for word in WORD.findall(text.lower()))
    total = counts.total()
    return {w: n / total for w, n in counts.items() if n >= LEAST_COUNT and w.isalpha()}


def _file_at(path: str | os.PathLike[str]) -> Path:
    place = Path(expanded(path))
    return place / FILE_NAME if os.path.isdir(place) else place  # noqa: PTH112 (Path's may raise)


@lru_cache(maxsize=4)
def _lexicon(name: str, words: Any, thesauri: Sequence[str], thesaurus: Any) -> Lexicon:
    return Lexicon(name == "english", dict(words), thesauri, thesaurus)


def _lines(path: Any, name: str) -> list[list[str]]:
    from ..._data.files import read_text  # which `import proattention` skips

    if not os.path.isfile(place := Path(expanded(path))):  # noqa: PTH113 (Path's may raise)
        raise InputError(
            f"{name} must be a collection or a file, and there is no file {path!s:.200}"
        )
    lines = unicodedata.normalize("NFC", read_text(place)).splitlines()
    if rows := [row for line in lines if line[:2] != "# " and (row := WORD.findall(line))]:
        return rows
    raise InputError(f"{path} holds no {name}")


def _read_words(given: Any) -> tuple[tuple[str, float], ...]:
    if isinstance(given, (str, os.PathLike)):
        given = [word for row in _lines(given, "words") for word in row]
    found = {}
    for entry in given.items() if isinstance(given, Mapping) else listed(given):
        word, share, *_ = (*listed(entry), OWN_WORD, None)
        if not isinstance(word, str) or not word:
            raise InputError(f"words must be texts; got {entry!r:.60}")
        check_number(f"the share of {word!r:.40}", share, below=1.0001)
        found[word.lower()] = float(share)
    return tuple(sorted(found.items()))


def _read_thesaurus(given: Any) -> tuple[tuple[str, tuple[str, ...]], ...]:
    if isinstance(given, (str, os.PathLike)):
        given = [(word, others) for word, *others in _lines(given, "thesaurus")]
    found: dict[str, tuple[str, ...]] = {}
    for entry in given.items() if isinstance(given, Mapping) else listed(given):
        word, *rest = listed(entry) or [None]
        others = listed(rest[0]) if len(rest) == 1 else []
        if not (others and all(isinstance(each, str) for each in (word, *others))):
            raise InputError(f"a thesaurus maps a word to its replacements; got {entry!r:.60}")
        word = word.lower()
        found[word] = tuple(dict.fromkeys([*found.get(word, ()), *map(str.lower, others)]))
    return tuple(sorted(found.items()))
