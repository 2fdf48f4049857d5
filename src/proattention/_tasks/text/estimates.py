"""What an attacker who holds the model and its defence can work out without a query.

It reads each edit of a word as the defence would, and multiplies the change of the word's
embedding by the gradient of the true label's log-odds. Defences other than Repair are left out of
the estimate. The queries that follow go through them all.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._models.mixing import changing_embeddings, embeddings_of, is_mixable, splitter_of, spread
from ..._models.modules import device_of
from ..._models.reading import Choices, Reading
from ..._models.tokens import Encoded, TokenModel
from ...attacks._protocol import Estimate
from ...attacks.text._words import WORD, Texts, Word, rewrite
from ...defences._repair.defence import Repair
from ...defences._target import Target
from .criteria import Criterion, log_odds

AROUND = 40  # characters in which a word's neighbours are looked for


def as_read(target: Target, label: int | Criterion, inputs: Sequence[Texts]) -> Sequence[Hashable]:
    """The same for all inputs that this target cannot tell apart, so that one query serves."""
    repair = _repair_in(target)
    # Without classes, its answers are places in the text as it was written.
    if not target.classes or target.draw or len(target.wrappers) > bool(repair):
        return inputs
    read = [tuple(map(repair.read, texts)) for texts in inputs] if repair else inputs
    if isinstance(target.run, TokenModel) and not isinstance(label, Criterion):
        return target.run.contents(read)
    return [tuple((str(x), getattr(x, "mixtures", ())) for x in texts) for texts in read]


def _repair_in(target: Target) -> Repair | None:
    return next((each for each in target.wrappers if isinstance(each, Repair)), None)


class _Readings(NamedTuple):
    """A word and then its distinct edits, each as the mean of some tokens' embeddings."""

    places: list[int]  # of the distinct edits, among all
    tokens: np.ndarray  # without repeats
    columns: np.ndarray  # into `tokens`
    weights: np.ndarray
    starts: np.ndarray  # of each reading, in those two


class Estimator:
    """For one example and one target."""

    def __init__(self, target: Target, label: int | Criterion) -> None:
        self.target, self.label, self.repair = target, label, _repair_in(target)
        self._readings: dict[Word, _Readings] = {}

    def __call__(self, request: Estimate) -> list[float]:
        if not has_gradients(self.target):
            return [0.0] * sum(map(len, request.options.values()))
        gradients, found = self._gradients(request), []
        table = embeddings_of(self.target.model)
        for word, edits in request.options.items():
            if word not in self._readings:
                self._readings[word] = self._read(word, edits)
            own, changes = self._readings[word], np.full(len(edits), math.inf)
            with torch.no_grad():
                vectors = table(torch.from_numpy(own.tokens).to(device_of(table)))
            effects = (vectors.float().cpu() @ gradients[word]).numpy()
            totals = np.add.reduceat(effects[own.columns] * own.weights, own.starts)
            changes[own.places] = np.nan_to_num(totals[1:] - totals[0])
            found += changes.tolist()
        return found

    def _gradients(self, request: Estimate) -> dict[Word, Tensor]:
        """Summed over each word's tokens, in the text with the changes so far."""
        edited = rewrite(request.original, request.changes.items())
        texts = tuple(map(self.repair.read if self.repair else Reading, edited))
        spans, gradient = self._gradient(edited, texts)
        found = {}
        for word in request.options:
            start = word.start + sum(
                len(new) - len(other.text)
                for other, new in request.changes.items()
                if other.part == word.part and other.start < word.start
            )
            part, first, last = spans.T
            own = (part == word.part) & (last > start) & (first < start + len(word.text))
            found[word] = gradient[np.flatnonzero(own)].sum(0)
        return found

    def _gradient(self, edited: Texts, texts: Sequence[Reading]) -> tuple[np.ndarray, Tensor]:
        """For each token that the model reads: its text, its characters there, and its gradient."""
        run, truth = self.target.run, self.label
        queries = truth.queries(tuple(texts)) if isinstance(truth, Criterion) else [tuple(texts)]
        rows, leaves, answers = list[Encoded](), list[Tensor](), []

        def watch(module: Any, ids: Tensor, vectors: Tensor) -> Tensor | None:
            if len(leaves) == len(rows):  # a decoder may share the table
                return None
            leaves.append(vectors.detach().requires_grad_())
            return leaves[-1].clone()  # some models add to it in place

        with torch.inference_mode(False), torch.enable_grad(), self.target.running():
            for query in queries:
                own, outputs = run.encode(run.sequences(query)), []
                for row in own:
                    rows.append(row)
                    with changing_embeddings(self.target.model, watch):
                        outputs.append(run.one_batch([row])[0])
                answers.append(run.combine(query, own, outputs))
            odds = log_odds(_margins(truth, edited, answers))
            odds = odds + 0 * leaves[0].sum().cpu()  # it may be float64, which MPS lacks
            found = torch.autograd.grad(odds, leaves, materialize_grads=True)
        spans = np.array([span for row in rows for span in _places(row, texts)])
        sizes = (len(row["input_ids"]) for row in rows)
        return spans, torch.cat([x[0, :n].float().cpu() for x, n in zip(found, sizes, strict=True)])

    def _read(self, word: Word, edits: Sequence[str]) -> _Readings:
        split = splitter_of(self.target.tokenizer)
        before, after = word.context[: word.start][-AROUND:], word.context[word.end :][:AROUND]
        left = WORD.findall(before.lower())[-1:] if before.rstrip()[-1:].isalpha() else []
        right = WORD.findall(after.lower())[:1] if after.lstrip()[:1].isalpha() else []
        space, distinct = " " * before[-1:].isspace(), dict[Hashable, int]()
        tokens, weights, starts = list[int](), list[float](), list[int]()
        for place, text in enumerate([word.text, *edits], -1):
            choices: Choices = ((text, 1.0),)
            if self.repair:
                choices = self.repair._word_reader.choices(text, "".join(left), "".join(right))
            ids = split(space + choices[0][0]) or (0,)
            if distinct.setdefault((ids, choices[1:]), place) == place:
                starts.append(len(tokens))
                for mixed in spread(ids, choices, split, space):
                    tokens += mixed
                    weights += [weight / len(ids) for weight in mixed.values()]
        unique, columns = np.unique(tokens, return_inverse=True)
        places = list(distinct.values())[1:]
        return _Readings(places, unique, columns, np.array(weights), np.array(starts))


def _margins(truth: int | Criterion, texts: Texts, answers: Sequence[Any]) -> Tensor:
    if isinstance(truth, Criterion):
        return truth.decide(texts, answers).margins
    return answers[0][truth] - torch.cat([answers[0][:truth], answers[0][truth + 1 :]])


def _places(row: Encoded, texts: Sequence[Reading]) -> Iterator[tuple[int, int, int]]:
    """A row may also hold a hypothesis, another passage or a prompt, which are no part of it."""
    parts = []
    for own in row.texts:
        same = [part for part, text in enumerate(texts) if text is own]
        is_read = isinstance(own, Reading)
        prompted = [part for part, text in enumerate(texts) if is_read and own.endswith(text)]
        parts.append(next(iter(same + prompted), -1))
    for owner, span in zip(row.encoding.sequence_ids, row.encoding.offsets, strict=True):
        is_ours = owner is not None and parts[owner] >= 0
        yield (parts[owner], *row.texts[owner].span(*span)) if is_ours else (-1, 0, 0)


def has_gradients(target: Target) -> bool:
    """A quantised model has none, and a slow tokenizer does not say which word they belong to."""
    if not (isinstance(target.run, TokenModel) and is_mixable(target.model, target.tokenizer)):
        return False
    return not any("quantized" in type(module).__module__ for module in target.model.modules())
