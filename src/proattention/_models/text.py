"""A Hugging Face text classifier as a function from texts to logits."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._support.errors import InputError
from .._support.pretrained import token_limit
from .._support.seeds import digest
from ..attacks.text._words import Texts
from .batching import Batcher
from .mixing import MIXTURES, WIDTH, MixingTokenizer, mixing
from .reading import Reading

Encoded = dict[str, Any]

NEAR_TIE = 1e-4  # batching moves a float32 model's log-odds by a few millionths
MOST_AT_ONCE = 1024  # texts held as tokens at one time
REST_OF_WORD = re.compile(r"\S{0,40}")


def check_vocabulary(model: Any, tokenizer: Any) -> None:
    if tokenizer.vocab_size > (vocabulary := model.get_input_embeddings().num_embeddings):
        raise InputError(
            f"the tokenizer has {tokenizer.vocab_size:,} tokens and the model {vocabulary:,}, "
            "so they do not belong together"
        )


def vocabulary_digest(tokenizer: Any) -> str:
    return digest(sorted(tokenizer.get_vocab().items()))


class TextClassifier:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        groups: Sequence[Sequence[int]],
        batcher: Batcher,
        max_length: int | None,
    ) -> None:
        self.model, self.tokenizer, self.groups, self.batcher = model, tokenizer, groups, batcher
        limit = token_limit(model, tokenizer)
        least = tokenizer.num_special_tokens_to_add(pair=True) + 2
        if max_length is not None and not least <= max_length <= limit:
            raise InputError(f"max_length must be from {least} to {limit}; got {max_length}")
        self.max_length = max_length or limit
        check_vocabulary(model, tokenizer)
        # Decoders find their last token by this id, and without one they refuse batches.
        self.padding = getattr(model.config, "pad_token_id", None)
        if self.padding is None:
            batcher.batch_size = 1
        # XLNet classifies by the last place in the batch, so that must not be padding.
        self._pads_left = getattr(model.config, "model_type", None) == "xlnet"

    def __call__(self, inputs: Sequence[Texts]) -> np.ndarray:
        pieces = (inputs[i : i + MOST_AT_ONCE] for i in range(0, len(inputs), MOST_AT_ONCE))
        return np.concatenate([self._logits(piece) for piece in pieces])

    def avoid_harmful_padding(self) -> None:
        """Batch only texts of one length if padding sways the model, as convolutions let it."""
        if self.padding is not None:
            rows = self.encode([("a a",), ("a a a a a a a",)])
            shift = np.abs(self._forward(rows)[0] - self._forward(rows[:1])[0]).max()
            if shift > max(NEAR_TIE, 16 * torch.finfo(self.model.dtype).eps):
                self.batcher.most_padding = 1

    def fit(self, texts: Texts) -> tuple[Texts, bool]:
        """The part of an example that the model reads, and whether that is less than the whole."""
        room = self.max_length - self.tokenizer.num_special_tokens_to_add(pair=len(texts) > 1)
        if sum(len(text.encode()) + 1 for text in texts) <= room:
            return texts, False
        if len(self.tokenizer(*texts, verbose=False)["input_ids"]) <= self.max_length:
            return texts, False
        if not self.tokenizer.is_fast:
            return texts, True
        encoded = self.tokenizer(
            *texts, truncation=True, max_length=self.max_length, return_offsets_mapping=True
        )
        tokens = list(zip(encoded.sequence_ids(), encoded["offset_mapping"], strict=True))
        kept = []
        for part, text in enumerate(texts):
            spans = [span for owner, span in tokens if owner == part] or [(0, len(text))]
            rest = REST_OF_WORD.match(text, spans[-1][1])
            kept.append(text[spans[0][0] : rest.end() if rest else None])
        return tuple(kept), True

    def _logits(self, inputs: Sequence[Texts]) -> np.ndarray:
        rows = self.encode(inputs)
        return self.batcher.run(self._forward, rows, [len(row["input_ids"]) for row in rows])

    def encode(self, inputs: Sequence[Texts]) -> list[Encoded]:
        # Deleting its only word leaves a text of no tokens, which some models cannot run.
        columns = [[text or " " for text in column] for column in zip(*inputs, strict=True)]
        mixes = any(isinstance(x, Reading) and x.mixtures for column in columns for x in column)
        encoded = (MixingTokenizer(self.tokenizer) if mixes else self.tokenizer)(
            *columns, truncation=True, max_length=self.max_length, return_attention_mask=True
        )
        return [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]

    @torch.no_grad()
    def _forward(self, rows: list[Encoded]) -> np.ndarray:
        return self.one_batch(rows).numpy()

    def one_batch(self, rows: list[Encoded]) -> torch.Tensor:
        """The logits on the CPU, with their gradient."""
        longest = max(len(row["input_ids"]) for row in rows)
        batch = {}
        for name in rows[0]:
            shape = (len(rows), longest, WIDTH) if name == MIXTURES else (len(rows), longest)
            padded = np.full(shape, (name == "input_ids" and self.padding) or 0, np.int64)
            for line, row in zip(padded, rows, strict=True):
                start = longest - len(row[name]) if self._pads_left else 0
                line[start : start + len(row[name])] = row[name]
            batch[name] = torch.from_numpy(padded).to(self.model.device)
        with mixing(self.model, batch["input_ids"], batch.pop(MIXTURES, None)):
            logits = getattr(self.model(**batch, return_dict=True), "logits", None)
        if logits is None or logits.ndim != 2:
            raise InputError(f"{type(self.model).__name__} has no head that classifies whole texts")
        logits = logits.float().cpu()
        return torch.stack([logits[:, list(g)].logsumexp(1) for g in self.groups], dim=1)
