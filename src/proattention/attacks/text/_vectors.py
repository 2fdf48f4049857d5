"""Word vectors, and the bundled neighbour lists that stand in for them."""

import gzip
import json
import zipfile
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import numpy as np

from ..._support.errors import InputError
from ..._support.files import DAMAGED_ARCHIVE

LEAST_COSINE = 0.5
MOST_NEIGHBOURS = 50
MOST_LISTED = 8  # in the bundled lists


class WordVectors:
    """A text file with a word and its numbers on each line, or a zip file holding one."""

    def __init__(self, path: Path) -> None:
        try:
            self.words, vectors = _read(path)
        except DAMAGED_ARCHIVE as error:
            raise InputError(
                f"{path} does not hold word vectors: expected a word and its numbers on each "
                f"line ({error!s:.300})"
            ) from error
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        self._rows = {word: row for row, word in enumerate(self.words)}

    def neighbours(self, word: str) -> list[str]:
        """The nearest words, nearest first."""
        if word not in self._rows:
            return []
        cosines = self._vectors @ self._vectors[self._rows[word]]
        near = np.flatnonzero(cosines >= LEAST_COSINE)
        ranked = (self.words[row] for row in near[np.argsort(-cosines[near], kind="stable")])
        return [other for other in ranked if other != word][:MOST_NEIGHBOURS]

    def cosine(self, a: str, b: str) -> float | None:
        if a not in self._rows or b not in self._rows:
            return None
        return float(self._vectors[self._rows[a]] @ self._vectors[self._rows[b]])


class NeighbourLists:
    """At most 8 counter-fitted neighbours a word, without their cosines."""

    def __init__(self) -> None:
        packed = (files(__package__) / "bundled" / "neighbours.json.gz").read_bytes()
        self._lists: dict[str, list[str]] = json.loads(gzip.decompress(packed))

    def neighbours(self, word: str) -> list[str]:
        return self._lists.get(word, [])


def _read(path: Path) -> tuple[list[str], np.ndarray]:
    if not zipfile.is_zipfile(path):
        with path.open("rb") as lines:
            return _parse(lines)
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
        with archive.open(largest) as member:
            return _parse(member)


def _parse(lines: Iterable[bytes]) -> tuple[list[str], np.ndarray]:
    words, vectors = [], []
    for fields in map(bytes.split, lines):
        if len(fields) > 2:  # word2vec files start with a line of two counts
            words.append(fields[0].decode("utf-8-sig", errors="replace"))
            vectors.append(np.array(fields[1:], dtype=np.float32))
    return words, np.stack(vectors)
