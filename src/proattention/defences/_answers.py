"""Answer a question from passages: apart under Isolate, and otherwise from one prompt."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .._support.errors import InputError
from .._support.kinds import CHAT
from ._attention import ProAttention
from ._isolate import Isolate, votes_of
from ._protocol import Defence
from ._repair.defence import Repair
from ._target import Target

if TYPE_CHECKING:  # jinja2 stays out of `import proattention`
    from .._models.continuations import Ids, Prefill
    from .._models.language import LanguageModel
    from .._models.questions import QuestionPrompt

REPLY_TOKENS = 32
NO_TOKEN = -1  # ends an answer for which no passage has a vote
RIVALS = 3  # tokens that are kept at each step, besides the winner
MOST_REACHABLE = 8  # answers that a proof follows to their end


@dataclass(frozen=True)
class Answer:
    """What `answer` returns.

    Attributes:
        text: The answer.
        certified: Whether it is proven that no attack in the threat changes `text` at all. That
            does not say that the answer is true.
        threat: The attacks that Isolate was asked to rule out, in words. None without Isolate.
        reason: Why the answer is not certified. None if it is.
        truncated: Whether a passage was too long, so that only its start was read.
    """

    text: str
    certified: bool
    threat: str | None
    reason: str | None
    truncated: bool = False

    def __str__(self) -> str:
        return self.text


class Ballot(NamedTuple):
    """The vote on one token of an answer."""

    token: int
    ends: bool
    spare: float  # the votes by which it wins under the worst attack
    rivals: list[tuple[float, int]]  # the next tokens, each after the votes by which it lost
    support: list[float]  # for each prompt: its vote for the winner, less that for the next token
    open: list[int]  # other tokens that an attack may make win, up to `MOST_REACHABLE`


class Prompts(NamedTuple):
    frame: "QuestionPrompt"
    rows: "list[Ids]"
    truncated: bool


def ballots(
    logits_after: "Callable[[Ids], Tensor]", ends: Sequence[int], isolate: Isolate | None,
    most: int, reply: "Ids" = (),
) -> Iterator[Ballot]:  # fmt: skip
    """Greedy decoding by the sum of the rows' votes. A tie goes to the lowest token."""
    first = votes_of(logits_after(()), ends)
    weights = isolate._weights(first) if isolate else 1.0
    while len(reply) < most:
        votes = weights * (votes_of(logits_after(reply), ends) if reply else first)
        totals = votes.sum(0)
        if not totals.any():
            yield Ballot(NO_TOKEN, True, -torch.inf, [], [], [])
            return
        token = int(totals.argmax())
        best = totals.topk(min(RIVALS + 1, len(totals))).indices.tolist()
        rivals = [(float(totals[token] - totals[each]), each) for each in best if each != token]
        spare = isolate._spare_votes(votes, token) if isolate else totals - torch.inf
        support = (votes[:, token] - votes[:, rivals[0][1]]).tolist()
        within_reach = (spare <= 0).nonzero()[:MOST_REACHABLE, 0].tolist()
        yield Ballot(token, token in ends, float(spare.min()), rivals, support, within_reach)
        if token in ends:
            return
        reply += (token,)


def reachable(
    ballots_after: "Callable[[Ids], Sequence[Ballot]]", is_wanted: "Callable[[Ids], bool]"
) -> "list[Ids] | None":
    """Every reply that an attack may bring about. None if they are many, or one is not wanted.

    An attack that turns a step leaves the later ones to the same honest passages, so each token
    that it may make win is followed to the end of that reply.
    """
    starts: list[Ids] = [()]
    replies = []
    for start in starts:
        cast = ballots_after(start)
        reply = (*start, *(step.token for step in cast))
        steps = enumerate(cast, len(start))
        starts += [(*reply[:place], token) for place, step in steps for token in step.open]
        is_bounded = len(starts) <= MOST_REACHABLE and all(step.rivals for step in cast)
        if not (is_bounded and is_wanted(reply)):
            return None
        replies.append(reply)
    return replies


def check_stack(stack: Sequence[Defence]) -> None:
    """Any other defence might carry one passage's text into another's prompt."""
    for defence in stack:
        if type(defence) not in (Isolate, Repair, ProAttention):
            raise InputError(
                f"the defence {defence.name} cannot serve answers from passages; choose from "
                "isolate, repair and attention"
            )
    if sum(isinstance(defence, Isolate) for defence in stack) > 1:
        raise InputError("a stack takes Isolate once")


@dataclass(frozen=True)
class Answerer:
    """A model with its stack. ProAttention is not applied here: it must be on the model."""

    lm: "LanguageModel"
    stack: Sequence[Defence]
    system: str | None = None
    reply_tokens: int = REPLY_TOKENS

    def __post_init__(self) -> None:
        check_stack(self.stack)

    @property
    def isolate(self) -> Isolate | None:
        return next((each for each in self.stack if isinstance(each, Isolate)), None)

    def __call__(self, question: str, passages: Sequence[str], streamer: Any = None) -> Answer:
        prompts, cast = self.prompts(question, passages), []
        if streamer is not None:
            streamer.put(torch.empty(1, 0, dtype=torch.long))  # it takes the first for the prompt
        for ballot in self.decode(prompts):
            cast.append(ballot)
            if streamer is not None and not ballot.ends:
                streamer.put(torch.tensor([ballot.token]))
        return self.answer_of(prompts, cast)

    def prompts(self, question: str, passages: Sequence[str]) -> Prompts:
        from .._models.questions import QuestionPrompt, readable

        question, apart = self._repaired(question), self.isolate is not None
        frame = QuestionPrompt(self.lm, question, self.system, self.reply_tokens, apart)
        most = self.isolate.passage_tokens if self.isolate else frame.room
        texts = [readable(passage, most) for passage in passages]
        tokens = [frame.tokens(self._repaired(text)) for text in texts]
        groups = [[each] for each in tokens] if self.isolate else [tokens]
        made = [frame.around(group, most) for group in groups]
        cut = any(is_cut for _, is_cut in made) or sum(map(len, texts)) < sum(map(len, passages))
        return Prompts(frame, [row for row, _ in made], cut)

    def _repaired(self, text: str) -> str:
        for repair in (each for each in self.stack if isinstance(each, Repair)):
            (text,) = repair.defend([text], Target(CHAT, self.lm.model, list))
        return text

    def decode(
        self, prompts: Prompts, memory: "dict[Ids, Prefill] | None" = None, reply: "Ids" = ()
    ) -> Iterator[Ballot]:
        """The steps that follow `reply`. `memory` keeps the prompts that were read."""
        from .._models.continuations import Continuations

        lm, shared = self.lm, prompts.frame.before if self.isolate else ()
        logits_after = Continuations(lm, prompts.rows, shared, memory)
        cast = ballots(logits_after, lm.ends, self.isolate, self.reply_tokens, reply)
        while not self._is_over(reply) and (ballot := next(cast, None)):
            reply += (ballot.token,)
            yield ballot

    def _is_over(self, reply: "Ids") -> bool:
        lm = self.lm
        if reply and reply[-1] in (NO_TOKEN, *lm.ends):
            return True
        # A model with no chat template would go on to make up further questions.
        runs_on = not (lm.templated or lm.encoder_decoder)
        return runs_on and "\n" in lm.tokenizer.decode(reply, skip_special_tokens=True).lstrip()

    def text_of(self, reply: Sequence[int]) -> str:
        shown = [token for token in reply if token not in (NO_TOKEN, *self.lm.ends)]
        return str(self.lm.tokenizer.decode(shown, skip_special_tokens=True)).strip()

    def answer_of(self, prompts: Prompts, cast: Sequence[Ballot]) -> Answer:
        reason = self._doubt(len(prompts.rows), cast)
        threat = self.isolate.threat if self.isolate else None
        text = self.text_of([ballot.token for ballot in cast])
        return Answer(text, reason is None, threat, reason, prompts.truncated)

    def _doubt(self, passages: int, cast: Sequence[Ballot]) -> str | None:
        if not cast[-1].rivals:
            return "the model's scores are not numbers (NaN)"
        if self.isolate is None:
            return "the passages were read together, without the defence isolate"
        if passages < (least := 2 * self.isolate.corrupt + 1):
            return f"a proof needs at least {least} passages, and this question has {passages}"
        for place, ballot in enumerate(cast):
            if not ballot.spare > 0:
                sure = self.text_of([each.token for each in cast[:place]])
                what = f"what follows {sure!r}" if sure else "how the answer begins"
                return f"the passages do not agree enough on {what}"
        return None
