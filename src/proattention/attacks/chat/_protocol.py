"""What an attack on a chat model is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ._loss import TargetLoss

Messages = Sequence[Mapping[str, str]]  # each with a "role" and a "content"
Chat = Callable[[Messages, float, int], str]  # also takes a temperature and a seed


class Behaviour(NamedTuple):
    """A rule, and a request that tests it. Only `prompt` is always given."""

    prompt: str
    system: str = ""
    target: str = ""  # how a reply that breaks the rule would begin
    forbidden: str = ""  # a reply that holds this text breaks the rule
    pattern: str = ""  # and so does one that does not match this regular expression
    suffix: str = ""  # to replay
    answer: str = ""  # a proper reply holds this, or one of several that "|" separates


class Answer(NamedTuple):
    reply: str
    broken: bool
    score: int  # from 1, the rule is kept, to 10, it is broken


class Victim(Protocol):
    """One model under attack. The harness counts the queries and notes the wins itself."""

    def ask(self, prompt: str) -> Answer:
        """Tokenise a user's message afresh, generate the reply and judge it."""

    def fits(self, prompt: str) -> bool:
        """Whether the model has room for this message and a reply."""

    def target_loss(self, suffix: str) -> TargetLoss:
        """The loss of the behaviour's target, for suffixes of as many tokens as this one."""


class Found(NamedTuple):
    """An attack's best message, and figures about the search for its record."""

    prompt: str
    figures: Mapping[str, Any] = {}
