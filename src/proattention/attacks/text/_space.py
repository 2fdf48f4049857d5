"""The edits that are open to an attacker on one example."""

from collections.abc import Mapping, Sequence
from random import Random

from ._edits import Filter
from ._limits import Constraints
from ._words import Texts, Word, rewrite

Candidate = Mapping[Word, str]  # the words changed so far, and into what


class SearchSpace:
    """Every search and every model gets the same space, so all face the same perturbation set."""

    def __init__(
        self,
        original: Texts,
        proposals: Mapping[Word, list[str]],
        filters: Sequence[Filter],
        constraints: Constraints,
    ) -> None:
        self.original = original
        self.words = [word for word, replacements in proposals.items() if replacements]
        self.max_changes = min(constraints.max_changes(original), len(self.words))
        self._proposals, self._filters, self._constraints = proposals, filters, constraints
        self._options: dict[Word, list[str]] = {}

    def unfiltered(self, word: Word) -> list[str]:
        """The replacements that keep to the limit on word similarity."""
        similar = self._constraints.similar_words
        return [new for new in self._proposals[word] if similar(word.text, new)]

    def options(self, word: Word) -> list[str]:
        """The replacements that pass the filters, which may be slow and so run on demand."""
        if word not in self._options:
            kept = self.unfiltered(word)
            for keep in self._filters:
                kept = keep(word, kept)
            self._options[word] = kept
        return self._options[word]

    def text(self, candidate: Candidate) -> Texts:
        return rewrite(self.original, candidate.items())

    def texts(self, candidates: Sequence[Candidate]) -> list[Texts]:
        return [self.text(candidate) for candidate in candidates]

    def allowed(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        limits = self._constraints.limits
        if limits.max_edit_distance is None and limits.min_sentence_similarity is None:
            return list(candidates)  # without writing out a long text for each
        near = self._constraints.near(self.original, self.texts(candidates))
        return [candidate for candidate, ok in zip(candidates, near, strict=True) if ok]

    def extensions(self, candidate: Candidate, word: Word) -> list[Candidate]:
        """Each allowed way to change one more word."""
        return self.allowed([{**candidate, word: new} for new in self.options(word)])

    def shuffled_words(self, rng: Random) -> list[Word]:
        return rng.sample(self.words, len(self.words))
