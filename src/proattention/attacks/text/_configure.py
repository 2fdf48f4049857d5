"""Hold an attack to a run's limits, and make of it what the harness runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from .._protocol import DIRECT, STRONGER, Attack, ConfiguredAttack
from ._limits import Constraints, Limits, limits_set
from ._resources import Library

BEAM_QUERIES = 500


class BuiltInAttack(ABC):
    @abstractmethod
    def _configured(self, chosen: Limits, library: Library) -> ConfiguredAttack:
        """Under the limits that the user chose, and its own where they chose none."""


def configure(attack: BuiltInAttack | Attack, limits: Limits, library: Library) -> ConfiguredAttack:
    if isinstance(attack, BuiltInAttack):
        return attack._configured(limits, library)
    return as_written(attack, limits, library, {})


def as_written(
    attack: Attack, limits: Limits, library: Library, thresholds: Mapping[str, float]
) -> ConfiguredAttack:
    """With the searches and the rule that are its methods."""
    searches = {DIRECT: attack.search}
    if hasattr(attack, "stronger"):
        searches[STRONGER] = attack.stronger
    constraints = Constraints(limits, library, own_rule=getattr(attack, "allows", None))
    queries = {DIRECT: limits.max_queries, STRONGER: limits.max_queries or limits.beam_queries}
    return ConfiguredAttack(
        attack.name, searches, constraints, queries, describe_limits(limits, library),
        thresholds={**constraints.thresholds(), **thresholds},
    )  # fmt: skip


def beam_queries(limits: Limits) -> int:
    return limits.max_queries or limits.beam_queries or BEAM_QUERIES


def describe_limits(limits: Limits, library: Library) -> dict[str, float | str]:
    described: dict[str, float | str] = {**limits_set(limits)}
    if limits.min_sentence_similarity is not None:
        described["sentence_encoder"] = library.resources.sentence_encoder
    if limits.min_word_similarity is not None:
        described["word_vectors"] = library.vectors_in_use or "counter-fitted"
    return described
