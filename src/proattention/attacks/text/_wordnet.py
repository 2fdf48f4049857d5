"""Synonyms and word classes, read straight from WordNet 3's database files."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from ..._support.errors import InputError
from ..._support.files import DAMAGED_ARCHIVE

# WordNet's own rules for undoing inflection, as ending:replacement.
ENDINGS = {
    "noun": "s: ses:s xes:x zes:z ches:ch shes:sh men:man ies:y ves:f",
    "verb": "s: ies:y es:e es: ed:e ed: ing:e ing:",
    "adj": "er: est: er:e est:e",
    "adv": "",
}
FILES = [name for kind in ENDINGS for name in (f"index.{kind}", f"data.{kind}", f"{kind}.exc")]


class WordNet:
    def __init__(self, path: Path) -> None:
        files = _read_files(path)
        self._synsets = {kind: files[f"data.{kind}"] for kind in ENDINGS}
        self._index = {kind: _by_first_word(files[f"index.{kind}"]) for kind in ENDINGS}
        self._irregular = {kind: _by_first_word(files[f"{kind}.exc"]) for kind in ENDINGS}

    def synonyms(self, word: str) -> list[str]:
        """Every single-word lemma of every synset of the word, uninflected."""
        lemmas = (
            lemma
            for kind in ENDINGS
            for base in self._bases(word, kind)
            for lemma in self._lemmas(base, kind)
        )
        return [lemma for lemma in dict.fromkeys(lemmas) if lemma != word and "_" not in lemma]

    def classes(self, word: str) -> list[str]:
        return [kind for kind in ENDINGS if self._bases(word, kind)]

    def _bases(self, word: str, kind: str) -> list[str]:
        rules = (rule.split(":") for rule in ENDINGS[kind].split())
        regular = [word.removesuffix(end) + new for end, new in rules if word.endswith(end)]
        bases = self._irregular[kind].get(word, "").split() or regular
        return [base for base in (word, *bases) if base in self._index[kind]]

    def _lemmas(self, base: str, kind: str) -> Iterator[str]:
        entry, synsets = self._index[kind][base].split(), self._synsets[kind]
        for offset in map(int, entry[-int(entry[1]) :]):
            fields = synsets[offset : synsets.index(b"\n", offset)].decode("latin-1").split()
            # An adjective may carry a marker of its position, as in "galore(ip)".
            yield from (name.split("(")[0] for name in fields[4 : 4 + 2 * int(fields[3], 16) : 2])


def _read_files(path: Path) -> dict[str, bytes]:
    try:
        if path.is_dir():
            files = {name: (path / name).read_bytes() for name in FILES}
        else:
            with zipfile.ZipFile(path) as archive:
                members = {Path(member).name: member for member in archive.namelist()}
                files = {name: archive.read(members[name]) for name in FILES}
    except DAMAGED_ARCHIVE as error:
        raise InputError(
            f"{path} is not WordNet: expected a folder or zip file with index.noun, data.noun, "
            f"noun.exc and the like ({error})"
        ) from error
    # The index counts bytes, so line ends added by Windows would shift every entry.
    return {name: content.replace(b"\r\n", b"\n") for name, content in files.items()}


def _by_first_word(content: bytes) -> dict[str, str]:
    lines = (line.partition(" ") for line in content.decode("latin-1").split("\n"))
    return {word: rest for word, _, rest in lines if word}  # licence lines start with a space
