"""The tokens of a question with retrieved passages.

A passage is tokenised by itself and put between tokens that it has no say in. So it cannot end its
turn, cut off the question, or change how any other passage is read.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from .._support.errors import InputError
from .continuations import Ids
from .language import LanguageModel
from .tokens import vocabulary_size

_QUESTION_LAST = "Passage:\n{passage}\n\nAnswer in a few words: {question}"
_QUESTION_FIRST = "Answer in a few words: {question}\n\nPassage:\n{passage}"
_CUE = "Answer:"  # without it a chat model begins by restating the question
_EXAMPLES = (
    ("Where was the painter born?", "The painter, who was born in Lyon, moved north in 1902.",
     "Lyon"),
    ("What does the new ferry run on?", "The city says its new ferry runs on solar power.",
     "solar power"),
)  # fmt: skip
WORDING = (_QUESTION_LAST, _QUESTION_FIRST, _CUE, _EXAMPLES)  # a run resumes only with the same
CHARACTERS_PER_TOKEN = 32  # a longer text is cut before it is tokenised, to bound the time


class QuestionPrompt:
    """`apart` says that each passage gets a prompt of its own.

    A causal model reads what those prompts begin with only once, so then the question comes first.
    Two examples before it keep the answer short, since each further token needs another vote.
    """

    def __init__(
        self, lm: LanguageModel, question: str, system: str | None, reply_tokens: int,
        apart: bool = False,
    ) -> None:  # fmt: skip
        self.lm = lm
        mark = "\ue000"  # stands for the passages, and is in neither text
        while mark in f"{question} {system}":
            mark += "\ue001"
        shares = apart and not lm.encoder_decoder
        form = (_QUESTION_FIRST if shares else _QUESTION_LAST).format
        cue = f"{_CUE} " * lm.templated
        history = [(form(question=q, passage=p), cue + a) for q, p, a in _EXAMPLES * shares]
        whole = lm.prompt(form(question=question, passage=mark), system, history)
        if lm.templated and not lm.encoder_decoder:
            whole += lm.gap + _CUE
        if whole.count(mark) != 1:
            raise InputError("the tokenizer's chat template does not hold the user's message once")
        before, after = whole.split(mark)
        opening, closing = self._added_tokens()
        self.before, self.after = (*opening, *lm.tokens(before)), (*lm.tokens(after), *closing)
        taken = len(self.before + self.after)
        lm.size(taken + 1, reply_tokens)
        self.room = lm.token_limit - taken - reply_tokens * (not lm.encoder_decoder)

    def _added_tokens(self) -> tuple[Sequence[int], Sequence[int]]:
        """Those that the tokenizer puts before and after a whole prompt."""
        own, whole = self.lm.tokens("a"), self.lm.encode("a")
        first = next((i for i in range(len(whole)) if whole[i : i + len(own)] == own), 0)
        return whole[:first], whole[first + len(own) :] if self.lm.encoder_decoder else ()

    @cached_property
    def _control_tokens(self) -> set[int]:
        """Without the unknown token, which stands for a character that the vocabulary lacks."""
        tokenizer = self.lm.tokenizer
        added = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        own = {tokenizer.unk_token_id} - {*self.lm.ends}
        return {*added, *tokenizer.all_special_ids, *self.lm.ends} - own

    def tokens(self, passage: str) -> Ids:
        """Without control tokens, and without added ones that the model has no embedding for."""
        known = vocabulary_size(self.lm.model) or math.inf
        found = self.lm.tokens(passage)
        return tuple(x for x in found if x < known and x not in self._control_tokens)

    def around(self, passages: Sequence[Ids], most: int) -> tuple[Ids, bool]:
        """A prompt, and whether a passage was cut. If they do not all fit, the longest are."""
        between = self.tokens("\n\n")

        def taken(each: int) -> int:
            return sum(min(len(passage), each) + len(between) for passage in passages)

        lengths = range(1, min(most, max([1, *map(len, passages)])) + 1)
        if not (most := bisect_right(lengths, self.room + len(between), key=taken)):
            raise InputError(f"{len(passages):,} passages do not fit the model in one prompt")
        inside = [token for passage in passages for token in (*between, *passage[:most])]
        prompt = (*self.before, *inside[len(between) :], *self.after)
        return prompt, any(len(passage) > most for passage in passages)


def readable(passage: str, tokens: int) -> str:
    """Its start, without the halves of surrogate pairs that no tokenizer accepts."""
    return passage[: tokens * CHARACTERS_PER_TOKEN].encode(errors="replace").decode()
