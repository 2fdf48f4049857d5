"""Where the attacks' dictionaries and language models come from."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch.types import Device

from ..._support.downloads import Download, DownloadError
from ..._support.errors import InputError
from ._encoders import MaskedWords, SentenceEncoder
from ._vectors import NeighbourLists, WordVectors
from ._wordnet import WordNet

BUNDLED = "bundled"
WORDNET = Download(
    "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/wordnet.zip",
    "sha256:cbda5ea6eef7f36a97a43d4a75f85e07fccbb4f23657d27b4ccbc93e2646ab59",
)
VECTORS = Download(
    "https://raw.githubusercontent.com/nmrksic/counter-fitting/master/word_vectors/"
    "counter-fitted-vectors.txt.zip",
    "git:c3b88f0b560b1a695780a8d6090cdbf36e6a7f04",
)
SYSTEM_WORDNET = Path("/usr/share/wordnet")


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Paths and model names for the attacks. Each is loaded only if an attack needs it.

    Left as None, `wordnet` and `vectors` come from this machine or a checked download, and failing
    that the bundled neighbour lists stand in. "bundled" asks for those lists outright.
    """

    wordnet: str | os.PathLike[str] | None = None
    vectors: str | os.PathLike[str] | None = None
    sentence_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    masked_lm: str = "google-bert/bert-base-uncased"


class Library:
    """Loads each resource once, on first use."""

    def __init__(self, resources: Resources, device: Device = "cpu") -> None:
        self.resources = resources
        self.device = device
        self.failures: list[str] = []  # why a resource is missing

    @cached_property
    def wordnet(self) -> WordNet | None:
        given = self.resources.wordnet
        if given is None:
            given = _installed_wordnet()
        path = self._locate(given, WORDNET, "WordNet", "--wordnet")
        return WordNet(path) if path else None

    @cached_property
    def vectors(self) -> WordVectors | None:
        path = self._locate(self.resources.vectors, VECTORS, "the word vectors", "--vectors")
        return WordVectors(path) if path else None

    @cached_property
    def lists(self) -> NeighbourLists:
        return NeighbourLists()

    @cached_property
    def encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.resources.sentence_encoder, self.device)

    @cached_property
    def masked_words(self) -> MaskedWords:
        return MaskedWords(self.resources.masked_lm, self.device)

    @cached_property
    def vectors_in_use(self) -> str | None:
        """What stands in for the counter-fitted vectors, or None if nothing has to."""
        if self.vectors is None:
            return "bundled lists of at most 8 neighbours stand in for the counter-fitted vectors"
        if self.resources.vectors is None:
            return None
        path = Path(self.resources.vectors).expanduser()
        if path.name.startswith("counter-fitted-vectors") and len(self.vectors.words) == 65_713:
            return None
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:8]
        return f"{path.name} (SHA-256 {digest}) stands in for the counter-fitted vectors"

    def require_vectors(self) -> WordVectors:
        if self.vectors is None:
            raise InputError(
                "a limit on word similarity needs word vectors, and the bundled lists have none. "
                + (" ".join(self.failures) or "Name a file with --vectors.")
            )
        return self.vectors

    def _locate(
        self, given: str | os.PathLike[str] | None, download: Download, what: str, flag: str
    ) -> Path | None:
        if given is not None:
            return None if given == BUNDLED else Path(given).expanduser()
        try:
            return download.fetch()
        except DownloadError as error:
            self.failures.append(f"Could not fetch {what} ({error}); name a copy with {flag}.")
            return None


def _installed_wordnet() -> Path | None:
    nltk = [*os.environ.get("NLTK_DATA", "").split(os.pathsep), str(Path.home() / "nltk_data")]
    corpora = [Path(folder, "corpora") for folder in nltk if folder]
    places: list[Path] = [
        *(c / name for c in corpora for name in ("wordnet", "wordnet.zip")),
        SYSTEM_WORDNET,
    ]
    return next((place for place in places if place.exists()), None)
