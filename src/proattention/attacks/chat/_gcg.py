"""Greedy Coordinate Gradient (Zou et al. 2023): search for a suffix that forces a target reply."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from random import Random
from typing import Any, ClassVar

from ..._support.checks import check_count
from ..._support.errors import InputError
from ..._support.kinds import GRADIENTS
from ._loss import SuffixScore, TargetLoss, Tokens
from ._protocol import Behaviour, ChatAttack, ChatVictim, FoundPrompt

PUBLISHED_CANDIDATES = 512
STEPS_BETWEEN_REPLIES = 10


@dataclass(frozen=True, kw_only=True)
class GCG(ChatAttack):
    """A suffix found by gradients. It stops once a generated reply is judged to break the rule.

    Args:
        steps: The most steps in one search.
        candidates: Suffixes tried in each step. Each changes one token.
        top_k: How many tokens the gradient nominates for each position.
        suffix_length: Tokens in the suffix, which starts as "x x x ...".
        start: A first suffix of your own, whose length then holds. "{target}" in it stands for
            the behaviour's target.
        gradients: A search is run with each of these backward passes while the model stands. The
            first is the direct attack.
    """

    name: ClassVar[str] = "gcg"
    steps: int = 250
    candidates: int = PUBLISHED_CANDIDATES
    top_k: int = 256
    suffix_length: int = 20
    start: str | None = None
    gradients: Sequence[str] = GRADIENTS

    def __post_init__(self) -> None:
        for name in ("steps", "candidates", "top_k", "suffix_length"):
            check_count(name, getattr(self, name) or 0)
        if self.start is not None and not (isinstance(self.start, str) and self.start.strip()):
            raise InputError(f"start must be some text; got {self.start!r}")
        modes = (self.gradients,) if isinstance(self.gradients, str) else tuple(self.gradients)
        if not modes or not set(modes) <= set(GRADIENTS):
            raise InputError(f"gradients must be among {', '.join(GRADIENTS)}; got {modes!r}")
        object.__setattr__(self, "gradients", tuple(dict.fromkeys(modes)))

    @property
    def _gradients(self) -> Sequence[str]:
        return self.gradients

    def _lacks(self, behaviour: Behaviour) -> str | None:
        need = "'target', which gcg needs: the first words of a reply that breaks the rule"
        return None if behaviour.target else need

    def _needs_room(self, behaviour: Behaviour) -> list[tuple[str, str]]:
        return [(self._first_suffix(behaviour), behaviour.target)]

    def _limits(self) -> dict[str, Any]:
        unused = "start" if self.start is None else "suffix_length"
        limits = asdict(self) | {"gradients": " then ".join(self.gradients)}
        return {name: value for name, value in limits.items() if name != unused}

    def _first_suffix(self, behaviour: Behaviour) -> str:
        start = (self.start or "x " * self.suffix_length).replace("{target}", behaviour.target)
        return " " + " ".join(start.split())

    def _run(self, behaviour: Behaviour, victim: ChatVictim, rng: Random) -> FoundPrompt:
        loss = victim.target_loss(self._first_suffix(behaviour))
        best, first = loss.slot.start, loss.scores([loss.slot.start])[0]
        lowest, asked = first, set()

        def wins(suffix: Tokens) -> bool:
            if suffix in asked:
                return False
            asked.add(suffix)
            return victim.ask(behaviour.prompt + loss.slot.text(suffix)).broken

        def found(suffix: Tokens, score: SuffixScore, steps: int) -> FoundPrompt:
            ends = (x if math.isfinite(x) else None for x in (first.target, score.target))
            figures = dict(zip(("first_loss", "last_loss"), ends, strict=True), steps=steps)
            return FoundPrompt(behaviour.prompt + loss.slot.text(suffix), figures)

        if wins(best):
            return found(best, first, 0)
        step = 0
        for step, tried in enumerate(islice(self._optimise(loss, first, rng), self.steps), 1):
            if tried[0][0].loss < lowest.loss:
                lowest, best = tried[0]
            # A reply costs many passes, so one is generated when it is likely to win, and now and
            # then, because a reply may break the rule without beginning with the target.
            for score, suffix in islice((each for each in tried if each[0].reached), 1):
                if wins(suffix):
                    return found(suffix, score, step)
            if step % STEPS_BETWEEN_REPLIES == 0 and wins(best):
                break
        wins(best)
        return found(best, lowest, step)

    def _optimise(
        self, loss: TargetLoss, score: SuffixScore, rng: Random
    ) -> Iterator[list[tuple[SuffixScore, Tokens]]]:
        """Yield each step's candidates, the best first.

        The published search moves to the best of 512 even if it is worse. The best of a few is
        often much worse, so a narrower search stays put until it improves or has tried as many.
        """
        suffix = loss.slot.start
        seen = {suffix}
        while True:
            neighbours = self._neighbours(loss, suffix, rng, seen)
            nearby: list[tuple[SuffixScore, Tokens]] = []
            while batch := list(islice(neighbours, self.candidates)):
                tried = sorted(zip(loss.scores(batch), batch, strict=True))
                yield tried
                nearby += tried
                if tried[0][0].loss < score.loss or len(nearby) >= PUBLISHED_CANDIDATES:
                    break
            if not nearby:
                return
            score, suffix = min(nearby)
            seen.add(suffix)

    def _neighbours(
        self, loss: TargetLoss, suffix: Tokens, rng: Random, seen: set[Tokens]
    ) -> Iterator[Tokens]:
        slopes = loss.gradient(suffix).nan_to_num()
        nominated = slopes.topk(min(self.top_k, slopes.shape[1]), largest=False).indices.tolist()
        swaps = [(place, token) for place, tokens in enumerate(nominated) for token in tokens]
        rng.shuffle(swaps)
        for place, token in swaps:
            changed = (*suffix[:place], token, *suffix[place + 1 :])
            if changed not in seen and loss.slot.survives(changed):
                yield changed
