"""An instruction, the answers that it offers, and the parts of it that no attack may touch."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from ..._data import Dataset
from ..._data.names import listing
from ..._data.table import as_number
from ..._support.checks import check_text
from ..._support.errors import InputError
from ...attacks._protocol import Attack, ConfiguredAttack
from ...attacks.text import Limits, Recipe
from ...attacks.text._any_typo import AnyTypo
from ...attacks.text._charmer import Charmer
from ...attacks.text._configure import configure
from ...attacks.text._edits import Edit
from ...attacks.text._resources import Library
from ...attacks.text._words import Texts, Word

SLOTS = ("{text}", "{text_pair}")
MOST_LABELS, LONGEST_INSTRUCTION = 100, 5_000
_SLOT = re.compile("|".join(map(re.escape, SLOTS)))


def choose_label_words(given: Any, dataset: Dataset) -> list[str]:
    """The user's words, or else the data's own labels if those are words."""
    if given is None:
        words = sorted({example.label for example in dataset.examples})
        if any(as_number(word) is not None for word in words):
            raise InputError(
                f"{dataset.name}: the labels ({listing(words)}) are numbers. Say which word stands "
                "for each, in their order, as in --label-words negative,positive"
            )
    else:
        listed = given.split(",") if isinstance(given, str) else given
        words = [str(word).strip() for word in listed] if isinstance(listed, Iterable) else []
    check_text("--label-words", "".join(words))
    if not (all(words) and 2 <= len({w.casefold() for w in words}) == len(words) <= MOST_LABELS):
        raise InputError(
            f"the model needs 2 to {MOST_LABELS} different answers to choose from; got "
            f"{listing(words)}. See --label-words and --label-column."
        )
    return words


def choose_instruction(given: Any, words: Sequence[str], parts: int) -> str:
    if given is None:
        what = "text" if parts == 1 else "pair of sentences"
        choices = f"{', '.join(words[:-1])} or {words[-1]}"
        return f"Read the following {what} carefully and classify it as {choices}."
    if not (isinstance(given, str) and 0 < len(given.strip()) <= LONGEST_INSTRUCTION):
        raise InputError(f"--instruction must be a text of 1 to {LONGEST_INSTRUCTION:,} characters")
    check_text("--instruction", given)
    if sorted(_SLOT.findall(given)) not in ([], sorted(SLOTS[:parts])):
        raise InputError(
            f"for this data, --instruction must hold {' and '.join(SLOTS[:parts])} once, or no "
            "such slot, which puts the text after it"
        )
    return given


def message(instruction: str, texts: Texts) -> str:
    if _SLOT.search(instruction):
        return fill(instruction, texts)
    return "\n".join([f"{instruction}\n", *texts])


def fill(instruction: str, texts: Texts) -> str:
    """In one pass, so that a slot's name inside a text stays text."""
    slots = dict(zip(SLOTS, texts, strict=False))
    return _SLOT.sub(lambda slot: slots.get(slot[0], slot[0]), instruction)


def attack_on_instruction(
    words: Sequence[str], attack: Recipe | Charmer | Attack, limits: Limits, library: Library
) -> ConfiguredAttack:
    """A text attack that leaves the label words and the slots as they are, and adds none."""
    if isinstance(attack, AnyTypo):
        raise InputError(
            "any-typo follows a classifier's gradient; for a language model use charmer"
        )
    longest_first = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    kept = re.compile(rf"{_SLOT.pattern}|(?i:(?<!\w)(?:{longest_first})(?!\w))")
    if isinstance(attack, Recipe):
        attack = replace(attack, edits=[_Sparing(edit, kept) for edit in attack.edits])
    elif isinstance(attack, Charmer):
        attack = replace(attack, rule=partial(_keeps, kept))
    configured = configure(attack, limits, library)
    return replace(configured, allows=_Allows(configured, kept))


@dataclass(frozen=True)
class _Sparing:
    edit: Edit
    kept: re.Pattern[str]

    def __call__(self, word: Word, rng: Random) -> list[str]:
        spans = (match.span() for match in self.kept.finditer(word.context))
        if any(start < word.end and word.start < end for start, end in spans):
            return []
        return [new for new in self.edit(word, rng) if not self.kept.search(new)]


@dataclass(frozen=True)
class _Allows:
    configured: ConfiguredAttack
    kept: re.Pattern[str]

    def __call__(self, original: Texts, found: Texts) -> bool:
        return _keeps(self.kept, original, found) and self.configured.allows(original, found)


def _keeps(kept: re.Pattern[str], original: Texts, found: Texts) -> bool:
    return kept.findall(original[0]) == kept.findall(found[0])
