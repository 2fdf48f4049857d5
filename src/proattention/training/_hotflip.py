"""Training on an attack's edits, chosen by one gradient instead of a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .._support.errors import InputError
from ..attacks._protocol import ConfiguredAttack
from ..attacks.text._space import SearchSpace
from ..attacks.text._words import Texts, Word
from ._perturbations import InEmbeddings
from ._training_data import Inputs, MicroBatch, TrainingData


@dataclass
class HotFlip(InEmbeddings):
    """Learn from each text, and from its edits that do most harm to first order.

    The estimate is that of Ebrahimi et al. 2018. Edits keep to the attack's limits. A recipe's
    filters are skipped, as they can cost an encoder's pass for each replacement.
    """

    edits = True

    def set_attacks(self, data: TrainingData, attacks: Sequence[ConfiguredAttack]) -> None:
        if not data.preprocessor.is_fast:
            raise InputError("hotflip needs a fast tokenizer, which says where each token lies")
        self.data, self.tokenizer = data, data.preprocessor.backend_tokenizer
        self.spaces: list[Callable[[Texts, Random], SearchSpace]] = []
        for attack in attacks:
            if attack.space is None:
                raise InputError(f"{attack.name} lists no edits for hotflip; use --method augment")
            self.spaces.append(attack.space)
            if not any(attack.space(row.input, Random(0)).words for row in data.rows):
                raise InputError(f"{attack.name} can change no word in these texts")

    def train_on(self, batch: MicroBatch) -> None:
        # The limits are on what the model reads, or a long text's edits would all crowd in there.
        originals = [self.data.fit(texts) for texts in batch.originals]
        encoded: Any = self.data.collate(originals)
        batch = replace(batch, inputs=self._on_device(encoded))
        shape = (*encoded["input_ids"].shape, self.words.shape[1])
        change = self.words.new_zeros(shape).requires_grad_()
        batch.backward(partial(self.loss, batch, change, 0.5), False)
        assert change.grad is not None
        rng = Random(int(torch.randint(2**62, ())))
        edited = [
            self.edit(rng.choice(self.spaces)(texts, rng), tokens, gradient)
            for texts, tokens, gradient in zip(
                originals, encoded.encodings, change.grad, strict=True
            )
        ]
        inputs = self._on_device(self.data.collate(edited))
        batch.backward(lambda: 0.5 * batch.loss(inputs), True)

    def _on_device(self, inputs: Inputs) -> Inputs:
        return {name: values.to(self.words.device) for name, values in inputs.items()}

    def edit(self, space: SearchSpace, tokens: Any, gradient: Tensor) -> Texts:
        """The most harmful edits, halved in number until the text is within its limits."""
        edits = self._harmful_edits(space, tokens, gradient)[: space.max_changes]
        while edits and not space.allowed([dict(edits)]):
            edits = edits[: len(edits) // 2]
        return space.text(dict(edits))

    @torch.no_grad()
    def _harmful_edits(
        self, space: SearchSpace, tokens: Any, gradient: Tensor
    ) -> list[tuple[Word, str]]:
        """Each word's worst replacement, if the loss rises with it. The worst comes first."""
        places = _places(space.words, tokens)
        edits = [(word, new) for word in places for new in space.unfiltered(word)]
        if not edits:
            return []
        spelt = [" " * word.context[: word.start][-1:].isspace() + new for word, new in edits]
        spellings = self.tokenizer.encode_batch(spelt, add_special_tokens=False)
        ids, old = tokens.ids, [places[word] for word, _ in edits]
        shift = _bags(self.words, [_unpadded(each) for each in spellings], "mean")
        shift -= _bags(self.words, [[ids[place] for place in each] for each in old], "mean")
        harms = (shift * _bags(gradient, old, "sum")).sum(1).tolist()
        worst: dict[Word, str] = {}
        for harm, (word, new) in sorted(zip(harms, edits, strict=True), reverse=True):
            if harm > 0:
                worst.setdefault(word, new)
        return list(worst.items())


def _places(words: Sequence[Word], tokens: Any) -> dict[Word, list[int]]:
    """Where the tokens are, for each word that has any. One letter may be several byte tokens."""
    owners = {(w.part, letter): w for w in words for letter in range(w.start, w.end)}
    places: dict[Word, list[int]] = {}
    for place, (part, span) in enumerate(zip(tokens.sequence_ids, tokens.offsets, strict=True)):
        for word in {owners.get((part, letter)) for letter in range(*span)}:
            if word is not None:
                places.setdefault(word, []).append(place)
    return {word: places[word] for word in words if word in places}


def _unpadded(tokens: Any) -> list[int]:
    return [each for each, real in zip(tokens.ids, tokens.attention_mask, strict=True) if real]


def _bags(table: Tensor, bags: Sequence[Sequence[int]], mode: str) -> Tensor:
    starts = list(accumulate(map(len, bags[:-1]), initial=0))
    as_tensor = partial(torch.tensor, dtype=torch.long, device=table.device)
    return embedding_bag(as_tensor(list(chain(*bags))), table, as_tensor(starts), mode=mode)
