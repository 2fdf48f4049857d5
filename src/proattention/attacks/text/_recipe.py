"""A text attack as a choice of parts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from random import Random

from ..._support.errors import InputError
from .._protocol import DIRECT, STRONGER, ConfiguredAttack, Search
from ._configure import BuiltInAttack, beam_queries, describe_limits
from ._edits import Edit, Filter
from ._limits import Constraints, Limits, override
from ._resources import Library
from ._searches import BEAM_WIDTH, LEAST_EDITS_PER_STEP, RANKINGS, at_random, beam, greedy
from ._space import SearchSpace
from ._words import Texts, Word, words_of

STOP_WORDS = frozenset((files(__package__) / "bundled" / "stopwords.txt").read_text().split())
SPACES_KEPT = 256


@dataclass(frozen=True)
class Recipe(BuiltInAttack):
    """A word-by-word attack. It gets a greedy search, and a beam search for the worst case.

    Attributes:
        name: What reports call it.
        edits: Functions `(word, rng) -> replacements`. A word changes at most once.
        filters: Functions `(word, replacements) -> those to keep`.
        ranking: The order in which words are tried: by the harm of replacing each with `[UNK]`
            ("unknown"), of deleting it ("deletion"), by PWWS's rule ("saliency"), or with no
            search at all ("random").
        limits: Its own limits. Those given to `evaluate` replace them, one by one.
        protected: Words that are never changed, matched with their case.
        keep_premise: In a pair, change only the second text.
        substitutes: Sentences that say where it departs from a published attack of its name.
            The attack is then marked wherever its figures appear.
        thresholds: Numbers inside its edits and filters, by name, for the report to record.
        departures: Sentences for the report on smaller differences, which do not mark it.
    """

    name: str
    edits: Sequence[Edit]
    filters: Sequence[Filter] = ()
    ranking: str = "unknown"
    limits: Limits = field(default_factory=Limits)
    protected: Collection[str] = field(default=STOP_WORDS, repr=False)
    keep_premise: bool = False
    substitutes: Sequence[str] = ()
    thresholds: Mapping[str, float] = field(default_factory=dict, hash=False)
    departures: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.ranking not in (*RANKINGS, "random"):
            choices = ", ".join((*RANKINGS, "random"))
            raise InputError(f"unknown ranking {self.ranking!r}; choose from {choices}")

    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        limits = override(self.limits, chosen)
        constraints = Constraints(limits, library, self.keep_premise)
        parts = _RecipeSearches(self, constraints)
        searches, described = {DIRECT: parts.direct}, describe_limits(limits, library)
        thresholds = {**self.thresholds, "stop_words": len(self.protected)}
        if self.ranking != "random":
            searches[STRONGER] = parts.stronger
            described["beam_queries"] = beam_queries(limits)
            thresholds["beam_width"] = BEAM_WIDTH
            thresholds["least_edits_per_beam_step"] = LEAST_EDITS_PER_STEP
        queries = {DIRECT: limits.max_queries, STRONGER: beam_queries(limits)}
        return ConfiguredAttack(
            self.name, searches, constraints, queries, described, self.substitutes, parts.space,
            thresholds | constraints.thresholds(), self.departures,
        )  # fmt: skip


class _RecipeSearches:
    def __init__(self, recipe: Recipe, constraints: Constraints) -> None:
        self.recipe, self.constraints = recipe, constraints
        self._spaces: dict[tuple[Texts, float], SearchSpace] = {}

    def direct(self, original: Texts, rng: Random) -> Search:
        space, ranking = self.space(original, rng), self.recipe.ranking
        if ranking == "random":
            return at_random(space, rng)
        return greedy(space, RANKINGS[ranking], self.constraints.limits.max_queries)

    def stronger(self, original: Texts, rng: Random) -> Search:
        return beam(self.space(original, rng), beam_queries(self.constraints.limits))

    def space(self, original: Texts, rng: Random) -> SearchSpace:
        salt = rng.random()
        if (original, salt) not in self._spaces:
            if len(self._spaces) == SPACES_KEPT:
                del self._spaces[next(iter(self._spaces))]
            proposals = {
                word: self._proposals(word, Random(f"{salt} {word.part} {word.start}"))
                for word in words_of(original)
                if word.text not in self.recipe.protected
                and self.constraints.editable(original, word.part)
            }
            self._spaces[original, salt] = SearchSpace(
                original, proposals, self.recipe.filters, self.constraints
            )
        return self._spaces[original, salt]

    def _proposals(self, word: Word, rng: Random) -> list[str]:
        proposed = dict.fromkeys(new for edit in self.recipe.edits for new in edit(word, rng))
        return [new for new in proposed if new != word.text]
