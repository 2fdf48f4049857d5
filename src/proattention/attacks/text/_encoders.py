"""The attacker's own language models: a sentence encoder and a masked language model."""

from collections.abc import Sequence
from random import Random

import torch
from torch.types import Device

from ..._support.pretrained import load_pretrained, load_tokenizer, token_limit
from ._boundaries import is_unspaced, is_word
from ._words import Word, match_case

BATCH = 32
PROPOSALS = 48
CONTEXT_CHARACTERS = 250  # on each side of a word


class SentenceEncoder:
    """The mean of a transformer's last layer, as sentence-transformers models are trained for."""

    def __init__(self, name: str, device: Device) -> None:
        self.model = load_pretrained(name, "AutoModel", "sentence encoder").to(device)
        self.tokenizer = load_tokenizer(name)
        self.max_length = token_limit(self.model, self.tokenizer)

    def similarities(self, original: str, others: Sequence[str]) -> list[float]:
        texts = [original, *others]
        vectors = torch.cat(
            [self._embed(texts[i : i + BATCH]) for i in range(0, len(texts), BATCH)]
        )
        return (vectors[1:] @ vectors[0]).tolist()

    @torch.no_grad()
    def _embed(self, texts: list[str]) -> torch.Tensor:
        batch = self.tokenizer(
            texts, padding=True, truncation=True, max_length=self.max_length, return_tensors="pt"
        ).to(self.model.device)
        states = self.model(**batch).last_hidden_state.float()
        summed = (states * batch["attention_mask"].unsqueeze(-1)).sum(1)
        return torch.nn.functional.normalize(summed, dim=-1)


class MaskedWords:
    """An edit: the whole words that a masked language model ranks highest in a word's place.

    As in BERT-Attack the word stays visible, which keeps proposals near its meaning. A word of
    several tokens is masked instead.
    """

    def __init__(self, name: str, device: Device) -> None:
        self.model = load_pretrained(name, "AutoModelForMaskedLM", "masked language model")
        self.model.to(device)
        self.tokenizer = load_tokenizer(name)

    def __call__(self, word: Word, rng: Random) -> list[str]:
        left = word.context[max(word.start - CONTEXT_CHARACTERS, 0) : word.start]
        right = word.context[word.end : word.end + CONTEXT_CHARACTERS]
        tokens = self._best_tokens(left, word.text, right)
        # Only a token that starts a word is decoded apart from the one before it.
        anchor = self.tokenizer.encode("a", add_special_tokens=False)
        decoded = (self.tokenizer.decode([*anchor, token]).split() for token in tokens)
        if is_unspaced(word.text):  # no token marks the start of such a word
            ends = (pieces[-1].removeprefix("a") for pieces in decoded if pieces)
            found = list(filter(is_unspaced, ends))
        else:
            found = [pair[1] for pair in decoded if len(pair) == 2 and is_word(pair[1])]
        return [match_case(word.text, new) for new in found if new.lower() != word.text.lower()]

    @torch.no_grad()
    def _best_tokens(self, left: str, text: str, right: str) -> list[int]:
        encoded = self.tokenizer(left + text + right, return_offsets_mapping=True, verbose=False)
        tokens = encoded["input_ids"]
        start, end = len(left), len(left) + len(text)
        own = [i for i, (a, b) in enumerate(encoded["offset_mapping"]) if a < end and b > start]
        if not own:
            return []
        if len(own) > 1:
            tokens[own[0] : own[-1] + 1] = [self.tokenizer.mask_token_id]
        if len(tokens) > token_limit(self.model, self.tokenizer):  # a letter can take three tokens
            half = max(len(left), len(right)) // 2
            shorter = left[max(len(left) - half, 0) :], text, right[:half]
            return self._best_tokens(*shorter) if left or right else []
        logits = self.model(torch.tensor([tokens], device=self.model.device)).logits[0, own[0]]
        return logits.topk(min(PROPOSALS, len(logits))).indices.tolist()
