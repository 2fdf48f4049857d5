"""The limits on a text attack, and the check of an edited text against them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Real

from ..._support.checks import check_count
from ..._support.errors import InputError
from ._boundaries import word_spans
from ._joined import LONGEST_WORD, MOST_PARTS, MOST_TYPOS
from ._resources import Library
from ._words import Texts, changes_between, edit_distance, words_of


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What an attacker may do. None leaves the recipe's published value, which is often no limit.

    Attributes:
        max_words_changed: A share of the words, rounded up. 1 means all of them. In a script
            without spaces, such as Chinese or Thai, each letter is a word.
        max_edit_distance: In characters, over the whole example.
        min_word_similarity: Cosine between the vectors of a word and its replacement, where both
            have one.
        min_sentence_similarity: Cosine between the encodings of the original and edited texts.
        max_queries: Distinct inputs that one search may have scored, for one example.
        beam_queries: The same for the stronger search, if `max_queries` is None. Default 500.
        max_words_inserted: How many words "insert" and "trigger" may add. Default 3.
    """

    max_words_changed: float | None = None
    max_edit_distance: int | None = None
    min_word_similarity: float | None = None
    min_sentence_similarity: float | None = None
    max_queries: int | None = None
    beam_queries: int | None = None
    max_words_inserted: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_edit_distance", "max_queries", "beam_queries", "max_words_inserted"):
            check_count(name, getattr(self, name))
        share = self.max_words_changed
        if share is not None and not (isinstance(share, Real) and 0 < share <= 1):
            raise InputError(
                f"max_words_changed is a share above 0 and at most 1, such as 0.15; got {share!r}"
            )
        for name in ("min_word_similarity", "min_sentence_similarity"):
            cosine = getattr(self, name)
            if cosine is not None and not (isinstance(cosine, Real) and abs(float(cosine)) <= 1):
                raise InputError(f"{name} is a cosine from -1 to 1; got {cosine!r}")


def limits_set(limits: Limits) -> dict[str, float]:
    values = {field.name: getattr(limits, field.name) for field in fields(limits)}
    return {name: value for name, value in values.items() if value is not None}


def override(published: Limits, chosen: Limits) -> Limits:
    return replace(published, **limits_set(chosen))  # type: ignore[arg-type]


class Constraints:
    """Decides from two texts alone whether the edit is within the limits."""

    def __init__(
        self,
        limits: Limits,
        library: Library,
        keep_premise: bool = False,
        own_rule: Callable[[Texts, Texts], bool] | None = None,
    ) -> None:
        self.limits = limits
        self.keep_premise = keep_premise
        self.own_rule = own_rule
        self._vectors = None if limits.min_word_similarity is None else library.require_vectors()
        self._encoder = None if limits.min_sentence_similarity is None else library.encoder

    def __call__(self, original: Texts, found: Texts) -> bool:
        return self.by_word(original, found) and self.near(original, [found])[0]

    def thresholds(self) -> dict[str, float]:
        """The fixed numbers that the limits in force depend on."""
        found: dict[str, float] = {}
        if self.limits.max_words_changed is not None:
            found["most_hyphenated_parts_in_one_word"] = MOST_PARTS
            found["most_characters_in_one_new_word"] = LONGEST_WORD
            found["most_typos_that_add_no_word"] = MOST_TYPOS
        if self._encoder is not None:
            found["sentence_encoder_tokens"] = self._encoder.max_length
        return found

    def by_word(self, original: Texts, found: Texts) -> bool:
        """Whether it meets the limits on which words change, and the attack's own rule."""
        return self._words_allowed(original, found) and (
            self.own_rule is None or bool(self.own_rule(original, found))
        )

    def _words_allowed(self, original: Texts, found: Texts) -> bool:
        share = self.limits.max_words_changed
        locked = not self.editable(original, 0) and original[0] != found[0]
        if share is None and self._vectors is None and not locked:
            return True  # lining the words up is the slow part
        changes = changes_between(original, found)
        swaps = (
            (original[part][slice(*before)], found[part][slice(*after)])
            for part, before, after in changes
        )
        return (
            (share is None or len(changes) <= self.max_changes(original))
            and all(self.editable(original, change.part) for change in changes)
            and all(self.similar_words(old, new) for old, new in swaps)
        )

    def max_changes(self, original: Texts) -> int:
        share = self.limits.max_words_changed or 1
        count = sum(len(word_spans(text)) for text in original)
        return math.ceil(round(share * count, 9))  # 0.07 * 100 is above 7

    def editable(self, original: Texts, part: int) -> bool:
        return not (self.keep_premise and len(original) > 1 and part == 0)

    def similar_words(self, old: str, new: str) -> bool:
        least = self.limits.min_word_similarity
        if self._vectors is None or least is None:
            return True
        pairs = zip(words_of((old.lower(),)), words_of((new.lower(),)), strict=False)
        cosines = (self._vectors.cosine(a.text, b.text) for a, b in pairs if a.text != b.text)
        return all(cosine is None or cosine >= least for cosine in cosines)

    def near(self, original: Texts, candidates: Sequence[Texts]) -> list[bool]:
        """Which candidates meet the limits on the example as a whole."""
        most, least = self.limits.max_edit_distance, self.limits.min_sentence_similarity
        distance = partial(edit_distance, most=most)
        near = [most is None or sum(map(distance, original, c)) <= most for c in candidates]
        if self._encoder is None or least is None:
            return near
        for part, text in enumerate(original):
            edited = [i for i, c in enumerate(candidates) if near[i] and c[part] != text]
            if edited:
                cosines = self._encoder.similarities(text, [candidates[i][part] for i in edited])
                for i, cosine in zip(edited, cosines, strict=True):
                    near[i] = cosine >= least
        return near
