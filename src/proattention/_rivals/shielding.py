"""Sample Shielding (Rusert and Srinivasan 2022): a vote among random parts of the text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .chance import current_draw

Texts = tuple[str, ...]
Scorer = Callable[[Sequence[Texts]], np.ndarray]

WORDS_KEPT = 0.3
CLOSE_CALL = 1e-4  # between two logits: the rounding of a batch could turn such a vote


@dataclass(frozen=True)
class SampleShielding:
    samples: int

    def __call__(self, inputs: Sequence[Texts], plain: Scorer) -> np.ndarray:
        draw = current_draw()
        return np.stack(
            [self._vote(texts, draw.generator(ascii(texts).encode()), plain) for texts in inputs]
        )

    def _vote(self, texts: Texts, generator: "np.random.Generator", plain: Scorer) -> np.ndarray:
        drawn = list(zip(*(self._parts(text, generator) for text in texts), strict=True))
        places = {sample: place for place, sample in enumerate(dict.fromkeys(drawn))}
        distinct = list(places)
        logits = plain(distinct).astype(np.float64)
        top = np.sort(logits, axis=1)
        for place in np.flatnonzero(top[:, -1] - top[:, -2] < CLOSE_CALL):
            logits[place] = plain([distinct[place]])[0]
        logits = logits[[places[sample] for sample in drawn]]
        votes = np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])
        # The mean probability is worth less than one vote, so it only breaks ties. Without it a
        # unanimous vote would give a search nothing to follow, which would look like robustness.
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).mean(axis=0)
        return np.log((votes + chances).clip(np.finfo(float).tiny) / (self.samples + 1))

    def _parts(self, text: str, generator: "np.random.Generator") -> list[str]:
        words = text.split()
        count = max(1, round(WORDS_KEPT * len(words)))
        shuffled = generator.random((self.samples, len(words))).argsort(axis=1)
        return [" ".join(words[i] for i in kept) for kept in np.sort(shuffled[:, :count])]
