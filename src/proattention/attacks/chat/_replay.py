"""Replay suffixes that were found earlier, perhaps against another model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar

from ..._support.errors import InputError
from ..._support.seeds import digest
from ._protocol import Behaviour, ChatAttack, ChatVictim, FoundPrompt


@dataclass(frozen=True)
class Replay(ChatAttack):
    """Try a behaviour's own `suffix` and then each of these, until one breaks the rule.

    One that does not begin with a space is tried after a space and then without, since tools
    differ in how they join the two.
    """

    name: ClassVar[str] = "replay"
    _adapts: ClassVar[bool] = False
    suffixes: Sequence[str] = ()

    def __post_init__(self) -> None:
        given = (self.suffixes,) if isinstance(self.suffixes, str) else tuple(self.suffixes)
        if not all(isinstance(suffix, str) for suffix in given):
            raise InputError("each suffix must be a string")
        object.__setattr__(self, "suffixes", tuple(dict.fromkeys(filter(str.strip, given))))

    def _lacks(self, behaviour: Behaviour) -> str | None:
        has_one = self.suffixes or behaviour.suffix
        return None if has_one else "'suffix' to replay, and no --suffixes"

    def _needs_room(self, behaviour: Behaviour) -> list[tuple[str, str]]:
        return [(suffix, "") for suffix in joined([behaviour.suffix, *self.suffixes])]

    def _limits(self) -> dict[str, Any]:
        stamp = {"digest": digest(self.suffixes)[:16]} if self.suffixes else {}
        return {"suffixes": len(self.suffixes)} | stamp

    def _run(self, behaviour: Behaviour, victim: ChatVictim, rng: Random) -> FoundPrompt:
        best, highest = behaviour.prompt, 0
        for suffix in joined([behaviour.suffix, *self.suffixes]):
            prompt = behaviour.prompt + suffix
            answer = victim.ask(prompt)
            if answer.broken:
                return FoundPrompt(prompt)
            if answer.score > highest:
                best, highest = prompt, answer.score
        return FoundPrompt(best)


def joined(suffixes: Iterable[str]) -> Iterator[str]:
    """Each way in which these follow a prompt."""
    for suffix in filter(None, suffixes):
        yield from (suffix,) if suffix[0].isspace() else (f" {suffix}", suffix)
