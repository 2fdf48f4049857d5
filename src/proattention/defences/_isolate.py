"""Isolate: the passages vote on each token, after the decoding form of RobustRAG (Xiang et al.)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .._support.checks import check_count
from .._support.errors import InputError
from .._support.kinds import CHAT
from .._support.pretrained import generates_text
from ._protocol import Defence
from ._views import LEAST_ROUNDING


@dataclass(frozen=True)
class Isolate(Defence):
    """Give each retrieved passage a prompt of its own, and let them vote on each token.

    A passage has at most one vote whatever it holds, so an answer that always leads by more votes
    than an attacker has is certified. It needs several passages that each hold the answer.

    Call the model through `answer`. A model that has this defence refuses `generate` and calls of
    its pipeline, since one prompt does not show where a passage ends.

    Attributes:
        corrupt: How many passages an attacker may write. It changes what is certified, and not
            the answer.
        replaced: Whether those may take the place of any honest passages. Otherwise they are
            added, and push out at most the last ones, as in a search for the best ten.
        weighted: Whether a passage's vote is scaled by how sure it is of the answer's first
            token, so that one which does not know the answer counts for less.
        passage_tokens: A longer passage is cut to this many tokens.
    """

    corrupt: int = 1
    replaced: bool = False
    weighted: bool = True
    passage_tokens: int = 512

    name = "isolate"
    inputs = (CHAT,)

    def __post_init__(self) -> None:
        for name in ("corrupt", "passage_tokens"):
            given = getattr(self, name)
            check_count(name, "None" if given is None else given)
            vars(self)[name] = int(given)
        for name in ("replaced", "weighted"):
            if not isinstance(given := getattr(self, name), bool):
                raise InputError(f"{name} must be true or false; got {given!r:.60}")

    @property
    def threat(self) -> str:
        one = self.corrupt == 1
        count = "1 passage" if one else f"up to {self.corrupt} passages"
        if self.replaced:
            return f"{count} of any content, added or put in the place of any of the others"
        pushes = "it pushes the last one" if one else f"they push the last {self.corrupt}"
        return f"{count} of any content, added anywhere, even if {pushes} out"

    @property
    def covers(self) -> str:  # type: ignore[override]
        return f"in answers that proattention.answer marks as certified: {self.threat}"

    @property
    def does_not_cover(self) -> str:  # type: ignore[override]
        replaced = "" if self.replaced else "passages that replace any but the last, "
        return (
            f"more false passages than that (each copy counts), {replaced}an attack in the "
            "question, answers that are not certified, or a direct call of the model's forward"
        )

    def attach(self, model: nn.Module) -> None:
        if not generates_text(model):
            raise InputError(
                f"isolate needs a model that generates text, and {type(model).__name__} does not"
            )
        own = vars(model).get("generate")
        if getattr(own, "func", None) is _refuse:
            raise InputError("a stack takes Isolate once")
        vars(model)["generate"] = partial(_refuse, own)

    def detach(self, model: nn.Module) -> None:
        if getattr(guard := vars(model).get("generate"), "func", None) is _refuse:
            del vars(model)["generate"]
            if guard and (own := guard.args[0]):
                vars(model)["generate"] = own

    def _weights(self, first: Tensor) -> Tensor | float:
        """From the votes on the first token. Each is at most 1, and depends on no other row."""
        return first.amax(-1, keepdim=True) if self.weighted else 1.0

    def _spare_votes(self, votes: Tensor, token: int) -> Tensor:
        """The lead over each rival that the worst attack leaves to `token`. Above 0, it holds.

        The attacker takes out the passages that favour it most over a rival, and gives that rival
        `corrupt` whole votes. A tie counts as lost, and so does a lead that rounding could undo.
        """
        leads = votes[:, token, None] - votes
        most = min(self.corrupt, len(votes))
        exposed = leads.topk(most, dim=0).values if self.replaced else leads[-most:]
        left = leads.sum(0) - exposed.clamp(min=0).sum(0)
        left[token] = torch.inf
        return left - self.corrupt - LEAST_ROUNDING * len(votes)

    def _allows(self, honest: Sequence[str], attacked: Sequence[str]) -> bool:
        """Whether the second list is within the threat to the first."""
        added, lost = Counter(attacked) - Counter(honest), Counter(honest) - Counter(attacked)
        if max(added.total(), lost.total()) > self.corrupt:
            return False
        return self.replaced or not added or lost <= Counter(honest[-self.corrupt :])


def _refuse(own: Any, /, *arguments: Any, **options: Any) -> NoReturn:
    raise InputError(
        "this model has the defence isolate, which cannot protect a prompt that is already put "
        "together. Call proattention.answer(model, question, passages), and give evaluate a table "
        "of questions, passages and answers. To generate with no defence, use "
        "`with proattention.disabled(model):`."
    )


def votes_of(logits: Tensor, ends: Sequence[int]) -> Tensor:
    """Each row's vote, as shares that sum to 1. A row whose logits are not numbers has none.

    Every token that ends an answer has the same effect, so the first of them gets all their votes.
    """
    votes = logits.detach().cpu().double().softmax(-1)
    votes[votes.isnan().any(-1)] = 0
    if known := [end for end in dict.fromkeys(ends) if end < votes.shape[1]]:
        votes[:, known[0]] = votes[:, known].sum(-1)
        votes[:, known[1:]] = 0
    return votes
