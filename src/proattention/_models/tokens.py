"""What every model that reads tokens shares: cutting texts to fit, padding and batching."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._support.errors import InputError
from .._support.pretrained import backbone_of, token_limit
from .._support.seeds import digest
from ..attacks.text._words import Texts
from .batching import Batcher
from .mixing import MIXTURES, WIDTH, MixingTokenizer, embeddings_of, mixing
from .modules import call_on_tokens, device_of
from .precision import Forward
from .reading import Reading
from .shortcuts import taking

NEAR_TIE = 1e-4  # batching moves a float32 model's log-odds by a few millionths
MOST_AT_ONCE = 1024  # texts held as tokens at one time
REST_OF_WORD = re.compile(r"\S{0,40}")
_SPARE_TOKENS = 8  # a cut may change how the last word before it is split


class Encoded(dict[str, Any]):
    """One sequence of tokens as the model takes it, and the texts that it was made from."""

    texts: Texts
    encoding: Any  # a fast tokenizer's, which knows where each token stands

    def spans(self, part: int) -> tuple[list[int], np.ndarray]:
        """The places of one text's tokens, and their characters in that text."""
        places = [i for i, owner in enumerate(self.encoding.sequence_ids) if owner == part]
        return places, np.array(self.encoding.offsets, int).reshape(-1, 2)[places]

    def content(self) -> Hashable:
        """The same for all texts that reach the model as the same numbers."""
        mixtures = np.asarray(self.get(MIXTURES, 0))
        numbers = (tuple(each) for name, each in self.items() if name != MIXTURES)
        return *numbers, mixtures.tobytes() if mixtures.any() else b""


def vocabulary_size(model: Any) -> int | None:
    try:
        return getattr(embeddings_of(model), "num_embeddings", None)
    except NotImplementedError:
        return None


def check_vocabulary(model: Any, tokenizer: Any) -> None:
    if tokenizer.vocab_size > (vocabulary := vocabulary_size(model) or tokenizer.vocab_size):
        raise InputError(
            f"the tokenizer has {tokenizer.vocab_size:,} tokens and the model {vocabulary:,}, "
            "so they do not belong together"
        )


def vocabulary_digest(tokenizer: Any) -> str:
    return digest(sorted(tokenizer.get_vocab().items()))


def clipped(tokenizer: Any, texts: Texts, max_length: int) -> Texts:
    """A pair without the text that truncation would drop anyway.

    A fast tokenizer pairs every dropped piece of one text with every one of the other, which takes
    memory in the product of their lengths.
    """
    if len(texts) < 2 or min(map(len, texts)) <= 4 * max_length or not tokenizer.is_fast:
        return texts
    alone = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    offsets = [tokenizer(text, **alone)["offset_mapping"] for text in texts]
    longer, kept = int(len(offsets[1]) >= len(offsets[0])), []
    for part, (text, spans) in enumerate(zip(texts, offsets, strict=True)):
        # The longer text gets the odd token, so it must stay the longer.
        count = max_length + _SPARE_TOKENS * (3 if part == longer else 1)
        if len(spans) > count and tokenizer.truncation_side == "left":
            text = text[spans[-count][0] :]
        elif len(spans) > count:
            end = spans[count][0]
            text = text.cut(end) if isinstance(text, Reading) else text[:end]
        kept.append(text)
    return tuple(kept)


class TokenModel(ABC):
    """A model and its tokenizer as a function from a batch of inputs to an answer for each.

    An input may need several sequences of tokens. `one_batch` gives a tensor for each sequence, and
    `combine` makes the input's answer of those.
    """

    def __init__(
        self, model: Any, tokenizer: Any, batcher: Batcher, max_length: int | None
    ) -> None:
        self.model, self.tokenizer, self.batcher = model, tokenizer, batcher
        self._shortcuts: dict[nn.Module, Forward] = {}
        limit = token_limit(model, tokenizer)
        least = tokenizer.num_special_tokens_to_add(pair=True) + 2
        if max_length is not None and not least <= max_length <= limit:
            raise InputError(f"max_length must be from {least} to {limit}; got {max_length}")
        self.max_length = max_length or limit
        check_vocabulary(model, tokenizer)
        self._vocabulary = vocabulary_size(model) or len(tokenizer)
        config: Any = getattr(backbone_of(model), "config", None)
        config = config.get_text_config() if hasattr(config, "get_text_config") else config
        self.padding = getattr(config, "pad_token_id", None)
        # A decoder's classifier finds its last token by this id, and without one refuses batches.
        # BART and T5 classify at the last end token, and need as many in each text of a batch.
        self._end = getattr(config, "is_encoder_decoder", False) and getattr(
            config, "eos_token_id", 0
        )
        if self.padding is None and hasattr(model, "main_input_name"):
            batcher.batch_size = 1
        elif self.padding is None:
            self.padding = tokenizer.pad_token_id or 0
        elif self.padding not in range(self._vocabulary) or (
            self._end and self.padding == self._end
        ):
            self.padding, batcher.most_padding = None, 1
        # XLNet classifies by the last place in the batch, so that must not be padding.
        self._pads_left = getattr(config, "model_type", None) == "xlnet"

    @abstractmethod
    def one_batch(self, rows: list[Encoded]) -> Any:
        """A tensor for each row, on the CPU and with its gradient."""

    def sequences(self, texts: Texts) -> list[Texts]:
        return [texts]

    def combine(self, texts: Texts, rows: list[Encoded], outputs: list[Tensor]) -> Any:
        return outputs[0]

    def __call__(self, inputs: Sequence[Texts]) -> np.ndarray:
        with torch.no_grad():
            answers = [answer for piece in _in_pieces(inputs) for answer in self._answers(piece)]
        return torch.stack(answers).numpy() if torch.is_tensor(answers[0]) else _objects(answers)

    def taking(self, shortcuts: dict[nn.Module, Forward]) -> Self:
        """A copy for searches. They ask about many texts of each length, so a CPU pads none."""
        found = copy.copy(self)
        found._shortcuts, found.batcher = shortcuts, copy.copy(self.batcher)
        if device_of(self.model).type == "cpu":
            found.batcher.most_padding = 1
        return found

    def contents(self, inputs: Sequence[Texts]) -> list[Hashable]:
        """For each input, all that the model is given of it."""
        pieces = map(self._rows_of, _in_pieces(inputs))
        return [tuple(row.content() for row in rows) for piece in pieces for rows in piece]

    def _rows_of(self, inputs: Sequence[Texts]) -> list[list[Encoded]]:
        wanted = [self.sequences(texts) for texts in inputs]
        distinct = {_key(sequence): sequence for own in wanted for sequence in own}
        rows: dict[Hashable, list[Encoded]] = {}
        for row in self.encode(list(distinct.values())):
            rows.setdefault(_key(row.texts), []).append(row)
        return [[row for sequence in own for row in rows[_key(sequence)]] for own in wanted]

    def _answers(self, inputs: Sequence[Texts]) -> list[Any]:
        rows = self._rows_of(inputs)
        distinct = {row.content(): row for own in rows for row in own}
        sizes = [len(row["input_ids"]) for row in distinct.values()]
        found = self.batcher.run(self._forward, list(distinct.values()), sizes)
        outputs = dict(zip(distinct, found, strict=True))
        pairs = zip(inputs, rows, strict=True)
        return [self.combine(x, own, [outputs[row.content()] for row in own]) for x, own in pairs]

    @torch.no_grad()
    def _forward(self, rows: list[Encoded]) -> np.ndarray:
        ends = [row["input_ids"].count(self._end) if self._end else 0 for row in rows]
        order, found = sorted(range(len(rows)), key=ends.__getitem__), list[Tensor]()
        for _, alike in groupby(order, key=ends.__getitem__):
            found += self.one_batch([rows[i] for i in alike])
        return _objects(found)[np.argsort(order)]

    def avoid_harmful_padding(self) -> None:
        """Batch only texts of one length if padding sways the model, as convolutions let it."""
        if self.padding is not None:
            rows = self.encode(self._short_and_long())
            shift = (self._forward(rows)[0] - self._forward(rows[:1])[0]).abs().max()
            weights = (each for each in self.model.parameters() if each.is_floating_point())
            if shift > max(NEAR_TIE, 16 * torch.finfo(next(weights, shift).dtype).eps):
                self.batcher.most_padding = 1

    def _short_and_long(self) -> list[Texts]:
        return [("a a",), ("a a a a a a a",)]

    def fit(self, texts: Texts) -> tuple[Texts, bool]:
        """The part of an example that the model reads, and whether that is less than the whole."""
        room = self.max_length - self.tokenizer.num_special_tokens_to_add(pair=len(texts) > 1)
        if sum(len(text.encode()) + 1 for text in texts) <= room:
            return texts, False
        if len(self.tokenizer(*texts, verbose=False)["input_ids"]) <= self.max_length:
            return texts, False
        if not self.tokenizer.is_fast:
            return texts, True
        texts = clipped(self.tokenizer, texts, self.max_length)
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

    def encode(self, inputs: Sequence[Texts]) -> list[Encoded]:
        shorter = [clipped(self.tokenizer, texts, self.max_length) for texts in inputs]
        return self._encoded(inputs, shorter, truncation=True)

    def _encoded(
        self, inputs: Sequence[Texts], shorter: Sequence[Texts], **options: Any
    ) -> list[Encoded]:
        # Deleting its only word leaves a text of no tokens, which some models cannot run.
        columns = [[text or " " for text in column] for column in zip(*shorter, strict=True)]
        mixes = any(isinstance(x, Reading) and x.mixtures for column in columns for x in column)
        encoded = (MixingTokenizer(self.tokenizer) if mixes else self.tokenizer)(
            *columns, max_length=self.max_length, return_attention_mask=True, **options
        )
        origins = encoded.pop("overflow_to_sample_mapping", range(len(inputs)))
        rows = [Encoded(zip(encoded, x, strict=True)) for x in zip(*encoded.values(), strict=True)]
        for place, (row, origin) in enumerate(zip(rows, origins, strict=True)):
            row.texts, row.encoding = inputs[origin], encoded.encodings and encoded.encodings[place]
        return rows

    def call(self, rows: list[Encoded]) -> Any:
        """Whatever the model returns for these rows."""
        longest, batch = max(len(row["input_ids"]) for row in rows), {}
        for name in rows[0]:
            shape = (len(rows), longest, WIDTH) if name == MIXTURES else (len(rows), longest)
            padded = np.full(shape, (name == "input_ids" and self.padding) or 0, np.int64)
            for line, row in zip(padded, rows, strict=True):
                start = longest - len(row[name]) if self._pads_left else 0
                line[start : start + len(row[name])] = row[name]
            if (
                name == "input_ids"
            ):  # a text may spell a token that was added to the tokenizer alone
                padded[padded >= self._vocabulary] = self.tokenizer.unk_token_id or 0
            batch[name] = torch.from_numpy(padded).to(device_of(self.model))
        mixtures = batch.pop(MIXTURES, None)
        with mixing(self.model, batch["input_ids"], mixtures), taking(self._shortcuts):
            return call_on_tokens(self.model, batch)

    def unpadded(self, rows: list[Encoded], outputs: Tensor) -> list[Tensor]:
        """Each row's own places, of an output that has one for each token."""
        sizes = [len(row["input_ids"]) for row in rows]
        outputs = outputs[:, -max(sizes) :].float().cpu()  # a tuned prompt's places come first
        pairs = zip(outputs, sizes, strict=True)
        return [line[-size:] if self._pads_left else line[:size] for line, size in pairs]


def _in_pieces(inputs: Sequence[Texts]) -> Iterator[Sequence[Texts]]:
    return (inputs[i : i + MOST_AT_ONCE] for i in range(0, len(inputs), MOST_AT_ONCE))


def _key(texts: Texts) -> Hashable:
    return texts, tuple(getattr(text, "mixtures", ()) for text in texts)


def _objects(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
