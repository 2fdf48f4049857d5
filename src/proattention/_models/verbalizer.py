"""A language model as a classifier: it answers with the label word that it finds likeliest."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from .._data.names import quote
from .._support.errors import InputError
from .._support.pretrained import token_limit
from ..attacks.text._words import Texts
from .language import LanguageModel, Tokens

LEAST_ROOM = 8  # tokens for each text


class Verbalizer:
    """From users' messages to a logit for each class. A class may have several words."""

    def __init__(
        self, lm: LanguageModel, classes: Sequence[Sequence[str]], system: str | None
    ) -> None:
        self.lm, self.system = lm, system
        self.replies = [self._spellings(words) for words in classes]
        for first, second in permutations(range(len(classes)), 2):
            if any(b[: len(a)] == a for a in self.replies[first] for b in self.replies[second]):
                short, long = (quote(classes[index][0]) for index in (first, second))
                raise InputError(
                    f"to this model {long} begins with {short}, so it could never be the likelier "
                    "answer; choose other --label-words"
                )

    def _spellings(self, words: Sequence[str]) -> list[Tokens]:
        """Chat models capitalise their answers."""
        prompt, gap = self.lm.prompt("Text.", self.system), self.lm.gap
        forms = (form for word in words for form in (word, word[0].upper() + word[1:]))
        spellings = (tuple(self.lm.encode_reply(prompt, gap + form)) for form in forms)
        return list(map(list, dict.fromkeys(spellings)))

    def __call__(self, inputs: Sequence[Texts]) -> np.ndarray:
        prompts = [self._encode(text) for (text,) in inputs]
        replies = [reply for own in self.replies for reply in own]
        scores = self.lm.score_tokens([(prompt, reply) for prompt in prompts for reply in replies])
        table = np.array([score.sum() for score in scores]).reshape(len(prompts), len(replies))
        starts = np.cumsum([0, *map(len, self.replies[:-1])])
        with np.errstate(invalid="ignore"):  # what is not a number is counted wrong later
            return np.logaddexp.reduceat(table, starts, axis=1)

    def _encode(self, text: str) -> Tokens:
        return self.lm.encode(self.lm.prompt(text, self.system))

    def room(self, instruction: str, empty_message: str, parts: int) -> int:
        """The tokens left for each text. Typos may split an instruction into twice as many."""
        limit = token_limit(self.lm.model, self.lm.tokenizer)
        taken = len(self._encode(empty_message))
        taken += len(self.lm.tokens(instruction)) + 16
        taken += max(len(reply) for own in self.replies for reply in own)
        if (room := (limit - taken) // parts) < LEAST_ROOM:
            raise InputError(f"the instruction leaves no room for a text in {limit:,} tokens")
        return room

    def cut(self, text: str, room: int) -> str:
        if len(text.encode()) < room or len(tokens := self.lm.tokens(text)) <= room:
            return text
        return str(self.lm.tokenizer.decode(tokens[:room]))
