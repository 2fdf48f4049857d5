"""Give a model a weighted mean of several words' embeddings in the place of one word's.

The tokenizer's output gains one more entry, so the mixtures pass through padding and batching as
the tokens do. During the model's call, a hook on its embeddings puts them in.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from .._support.errors import InputError
from .._support.pretrained import backbone_of
from .modules import call_on_tokens, device_of
from .reading import Choices, Reading

MIXTURES = "proattention_mixtures"  # for each token, WIDTH of `id << BITS | weight`, or zeros
WIDTH, BITS = 8, 16
WHOLE = (1 << BITS) - 1
WORDS_KEPT = 50_000
REMEDY = "Repair(soft=False) serves any model, and protects less."

Splitter = Callable[[str], tuple[int, ...]]
_splitters: WeakKeyDictionary[Any, Splitter] = WeakKeyDictionary()
_mixable: WeakSet[nn.Module] = WeakSet()
_call = threading.local()
_hooking = threading.Lock()


def splitter_of(tokenizer: Any) -> Splitter:
    """A word's token ids. It goes around the tokenizer's padding, which other threads may set."""
    if (found := _splitters.get(tokenizer)) is None:
        backend = tokenizer.backend_tokenizer
        split = partial(_split, backend.normalizer, backend.pre_tokenizer, backend.model)
        found = _splitters[tokenizer] = lru_cache(WORDS_KEPT)(split)
    return found


def _split(normalizer: Any, pre_tokenizer: Any, model: Any, word: str) -> tuple[int, ...]:
    word = normalizer.normalize_str(word) if normalizer else word
    parts = pre_tokenizer.pre_tokenize_str(word) if pre_tokenizer else [(word, None)]
    return tuple(token.id for part, _ in parts for token in model.tokenize(part))


def spread(
    own: Sequence[int], choices: Choices, split: Splitter, space: str
) -> list[dict[int, float]]:
    """For each token of the likeliest word, the weights of the tokens that are mixed there.

    Another word's tokens are stretched or squeezed evenly over those places.
    """
    places, count = [{token: choices[0][1]} for token in own], len(own)
    for word, share in choices[1:]:
        ids = split(space + word)
        for index, place in enumerate(places if ids else ()):
            first = index * len(ids) // count
            tokens = ids[first : max((index + 1) * len(ids) // count, first + 1)]
            for token in tokens:
                place[token] = place.get(token, 0) + share / len(tokens)
    return places


def mixtures_of(encoding: Any, texts: Sequence[str], split: Splitter) -> np.ndarray:
    """The entry for one input, from the tokenizer's `Encoding` of it."""
    ids, offsets, owners = encoding.ids, encoding.offsets, encoding.sequence_ids
    found = np.zeros((len(ids), WIDTH), np.int64)
    for part, text in enumerate(texts):
        tokens = [i for i, owner in enumerate(owners) if owner == part]
        at = 0
        for start, end, choices in text.mixtures if isinstance(text, Reading) else ():
            while at < len(tokens) and offsets[tokens[at]][1] <= start:
                at += 1
            first = at
            while at < len(tokens) and offsets[tokens[at]][0] < end:
                at += 1
            own, space = tokens[first:at], " " * text[start - 1 : start].isspace()
            places = spread([ids[i] for i in own], choices, split, space)
            for index, place in zip(own, places, strict=True):
                heaviest = sorted(place, key=place.__getitem__, reverse=True)[:WIDTH]
                packed = [t << BITS | min(round(place[t] * WHOLE), WHOLE) for t in heaviest]
                found[index, : len(packed)] = packed
    return found


class MixingTokenizer:
    """Stands in for a tokenizer, and adds the entry to whatever it makes of `Reading`s."""

    def __init__(self, tokenizer: Any) -> None:
        vars(self)["_real"] = tokenizer

    def __call__(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
        encoded = self._real(text, text_pair, **options)
        columns = [[c] if isinstance(c, str) else c for c in (text, text_pair) if c is not None]
        rows = list(zip(*columns, strict=True))
        rows = [row if isinstance(row[0], str) else row[0] for row in rows]  # a list of pairs
        if any(isinstance(each, Reading) for row in rows for each in row):
            origins = encoded.get("overflow_to_sample_mapping", range(len(rows)))
            pairs, split = zip(encoded.encodings, origins, strict=True), splitter_of(self._real)
            found = [mixtures_of(encoding, rows[origin], split) for encoding, origin in pairs]
            as_tensor = options.get("return_tensors")
            encoded[MIXTURES] = torch.from_numpy(np.stack(found)) if as_tensor else found
        return encoded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # sentence-transformers chooses its call by `isinstance`
        return type(self._real)


def embeddings_of(model: Any) -> nn.Module:
    """A decoder's copy of the input is shifted by a place, and keeps the likeliest words."""
    if not hasattr(model := backbone_of(model), "get_input_embeddings"):
        tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
        if not tables:
            raise NotImplementedError
        return max(tables, key=lambda table: table.num_embeddings)
    encodes = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    return (model.get_encoder() if encodes else model).get_input_embeddings()


@contextmanager
def changing_embeddings(model: Any, change: Callable[..., Tensor | None]) -> Iterator[None]:
    """Inside, and in this thread alone, `change(module, ids, vectors)` may replace the vectors."""
    with _hooking:  # torch numbers its hooks without a lock
        key = object()
        handle = embeddings_of(model).register_forward_hook(partial(_hook, key), prepend=True)
    changes = vars(_call).setdefault("changes", {})
    changes[key] = change
    try:
        yield
    finally:
        del changes[key]
        handle.remove()


def _hook(key: object, module: nn.Module, given: tuple[Any, ...], vectors: Tensor) -> Any:
    change = vars(_call).get("changes", {}).get(key)
    return change(module, given[0], vectors) if change and given else None


@contextmanager
def mixing(model: Any, ids: Any, mixtures: Tensor | None) -> Iterator[None]:
    """Around a model's call on these ids. It raises if the mixtures did not reach the model."""
    if mixtures is None or not len(places := mixtures[..., 0].nonzero()):
        yield
        return
    rows, columns = places.T
    packed, done = mixtures[rows, columns], list[bool]()

    def mix(module: nn.Module, seen: Tensor, vectors: Tensor) -> Tensor | None:
        # Longformer pads its input further.
        if done or seen.ndim != 2 or not torch.equal(seen[:, : ids.shape[1]], ids.to(seen.device)):
            return None
        done.append(True)
        shares = (packed & WHOLE).to(vectors.device, torch.float32)
        others = module.forward((packed >> BITS).to(seen.device)).float()
        mean = (shares[:, None] @ others)[:, 0] / shares.sum(1, keepdim=True)
        return vectors.index_put((rows, columns), mean.to(vectors.dtype))

    with changing_embeddings(model, mix):
        yield
    if not done:
        raise InputError(
            f"{type(model).__name__} went around its input embeddings, as a compiled model may. "
            + REMEDY
        )


def is_mixable(model: Any, tokenizer: Any) -> bool:
    try:
        check_mixable(model, tokenizer)
    except InputError:
        return False
    return True


def check_mixable(model: Any, tokenizer: Any) -> None:
    """Raise unless mixtures can reach this model. It is tried once, on one word."""
    if not (getattr(tokenizer, "is_fast", False) and hasattr(tokenizer, "backend_tokenizer")):
        raise InputError(
            "its tokenizer is not a fast one, which knows where each token stands. " + REMEDY
        )
    if model in _mixable:
        return
    inputs = tokenizer("a", return_tensors="pt").to(device_of(model))
    ids = inputs["input_ids"]
    try:
        embeddings_of(model)
        with (
            torch.no_grad(),
            torch.random.fork_rng([]),
            mixing(model, ids, ids[..., None] << BITS | WHOLE),
        ):
            call_on_tokens(model, inputs)
    except (NotImplementedError, AttributeError) as error:
        raise InputError("it has no table of token embeddings. " + REMEDY) from error
    _mixable.add(model)
