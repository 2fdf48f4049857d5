"""A control that only looks robust, to show how much a direct attack can be misled."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.kinds import IMAGES, TEXT
from ._protocol import Defence
from ._target import Target


@dataclass(frozen=True)
class Scrambled(Defence):
    """The plain decisions, with meaningless confidences and no gradient."""

    name = "scrambled"
    inputs = (TEXT, IMAGES)
    covers = "nothing: it is a control, which changes no decision"
    does_not_cover = "any attack"

    def defend(self, inputs: Any, target: Target) -> Any:
        if target.kind == TEXT:
            logits, margins = target(inputs), [_margin(ascii(each).encode()) for each in inputs]
            winners = np.eye(logits.shape[1])[logits.argmax(axis=1)]
            return winners * np.array(margins)[:, None] + 0 * logits
        logits = target(inputs.detach()).detach()
        column = [[_margin(image.numpy().tobytes())] for image in inputs.detach().cpu()]
        return (0 * logits).scatter_add(1, logits.argmax(1, True), logits.new_tensor(column))


def _margin(content: bytes) -> float:
    return 1 + 8 * int.from_bytes(hashlib.sha256(content).digest()[:4]) / 2**32
