"""A causal or encoder-decoder generator: its chat template, its replies and its scores."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import torch

from .._support.errors import InputError
from .._support.pretrained import token_limit
from .batching import Batcher
from .thinking import FINAL_CHANNEL, MARKERS, is_in_marker, left_open

Tokens = list[int]
_ROLES = ("user", "assistant")
# A checkpoint's own generation settings must not decide what is measured.
_GREEDY = {
    "do_sample": False, "num_beams": 1, "num_return_sequences": 1, "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0, "min_length": 0, "max_length": None, "use_cache": True,
    "return_dict_in_generate": False, "forced_eos_token_id": None,
}  # fmt: skip


def _sharing(pairs: Sequence[tuple[Tokens, Tokens]]) -> list[list[int]]:
    """Groups that the pass over their first pair serves, as it does most label words."""
    by_prompt: dict[tuple[int, ...], list[list[int]]] = {}
    for index in sorted(range(len(pairs)), key=lambda i: -len(pairs[i][1])):
        groups, start = by_prompt.setdefault(tuple(pairs[index][0]), []), pairs[index][1][:-1]
        if group := next((g for g in groups if pairs[g[0]][1][: len(start)] == start), None):
            group.append(index)
        else:
            groups.append([index])
    return [group for groups in by_prompt.values() for group in groups]


def _picked(table: torch.Tensor, reply: Tokens) -> np.ndarray:
    return table[range(len(reply)), reply].cpu().double().numpy()


@dataclass(frozen=True)
class LanguageModel:
    model: Any
    tokenizer: Any
    batcher: Batcher

    @property
    def encoder_decoder(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)

    @property
    def templated(self) -> bool:
        return bool(getattr(self.tokenizer, "chat_template", None))

    @property
    def gap(self) -> str:
        """What comes between a prompt and its answer's first word.

        That is a space after Llama 2's "[/INST]", or the end of thinking that the prompt opens.
        """
        prompt = self.prompt("a")
        if opened := left_open(prompt):
            return MARKERS[opened] + "\n\n" * prompt.endswith("\n")
        if self.encoder_decoder or prompt[-1:].isspace():
            return ""
        earlier = self.prompt("a", history=[("a", "Aha")])
        if f"{FINAL_CHANNEL}Aha" in earlier and not prompt.endswith(FINAL_CHANNEL):
            return FINAL_CHANNEL
        return " " * (" Aha" in earlier)

    @property
    def virtual_tokens(self) -> int:
        """The positions that PEFT's prompt tuning, p-tuning or prefix tuning takes for itself."""
        config: Any = getattr(self.model, "active_peft_config", None)
        return int(config.num_virtual_tokens) if getattr(config, "is_prompt_learning", False) else 0

    @property
    def token_limit(self) -> int:
        """The most tokens that it has positions for. Relative positions set no limit."""
        return token_limit(self.model)

    def prompt(
        self, user: str, system: str | None = None, history: Sequence[tuple[str, str]] = ()
    ) -> str:
        """A request as the model expects it, up to where its reply begins."""
        turns = [*(text for turn in history for text in turn), user]
        joined = [f"{system}\n\n{turns[0]}" if system else turns[0], *turns[1:]]
        if not self.templated:
            cue = "" if self.encoder_decoder else "\nAnswer:"
            parts = (f" {t.strip()}\n\n" if i % 2 else t + cue for i, t in enumerate(joined))
            return "".join(parts)
        if system:
            # A template with no system role may fail, or drop the message without a word.
            with suppress(jinja2.TemplateError):
                text = self._chat(turns, system)
                if system in text or text != self._chat(turns):
                    return text
        try:
            return self._chat(joined)
        except jinja2.TemplateError as error:
            raise InputError(f"the tokenizer's chat template fails: {error}") from error

    def _chat(self, turns: Sequence[str], system: str | None = None) -> str:
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": _ROLES[i % 2], "content": text} for i, text in enumerate(turns)]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(self.tokenizer.apply_chat_template(messages, **options))

    def encode(self, prompt: str) -> Tokens:
        """The tokens of what `prompt` returned. A template brings its own special tokens."""
        options = {"add_special_tokens": not self.templated, "verbose": False}
        return list(self.tokenizer(prompt, **options)["input_ids"])

    def tokens(self, text: str) -> Tokens:
        """A text's own tokens, with no special ones added."""
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def encode_reply(self, prompt: str, reply: str) -> Tokens:
        """The tokens with which the model would begin that reply."""
        if not self.encoder_decoder:
            before, whole = self.encode(prompt), self.encode(prompt + reply)
            if whole[: len(before)] == before:
                return whole[len(before) :]
        return self.tokens(reply)

    def generate(self, prompts: Sequence[str], max_new_tokens: int) -> list[str]:
        """The greedy reply to each prompt."""
        replies = self.generate_tokens([self.encode(p) for p in prompts], max_new_tokens)
        return list(map(self.decode, prompts, replies))

    def decode(self, prompt: str, reply: Tokens) -> str:
        """A reply's text. It keeps the markers of its thinking, even one that the prompt holds."""
        added = self.tokenizer.added_tokens_decoder
        special = {*self.tokenizer.all_special_ids, *(i for i in added if added[i].special)}
        names = {i: self.tokenizer.convert_ids_to_tokens(i) for i in special.intersection(reply)}
        hidden = {i for i, name in names.items() if not is_in_marker(name)}
        if hidden == names.keys():
            text = self.tokenizer.decode(reply, skip_special_tokens=True)
        else:
            shown = [token for token in reply if token not in hidden]
            text = self.tokenizer.decode(shown, spaces_between_special_tokens=False)
        # A user's message can end with a marker too, so the template must be what writes it.
        opened = left_open(prompt) and left_open(self.prompt("a"))
        return str(text if text.lstrip().startswith(opened) else opened + text)

    def generate_tokens(
        self, prompts: Sequence[Tokens], max_new_tokens: int, **options: Any
    ) -> list[Tokens]:
        """`options` are for the model's own `generate`."""

        def forward(batch: list[Tokens]) -> list[Tokens]:
            if self.virtual_tokens and not self.encoder_decoder and len(set(map(len, batch))) > 1:
                # Padding would come between the virtual tokens and the prompt, and move it.
                return [forward([prompt])[0] for prompt in batch]
            inputs = self.padded(batch, left=not self.encoder_decoder)
            own = {"max_new_tokens": max_new_tokens, "pad_token_id": self._padding}
            output = self.model.generate(**inputs, **_GREEDY | own | options)
            start = len(self.reply_start) if self.encoder_decoder else inputs["input_ids"].shape[1]
            return [self._until_end(row) for row in output[:, start:].tolist()]

        sizes = [self.size(len(prompt), max_new_tokens) for prompt in prompts]
        # Decoding costs about the same for one row as for many, so padding matters little.
        return self._batched(forward, prompts, [max(sizes, default=0)] * len(sizes))

    def score(self, prompts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        """The log-probability that each prompt's reply begins so."""
        pairs = zip(prompts, replies, strict=True)
        scores = self.score_tokens([(self.encode(p), self.encode_reply(p, r)) for p, r in pairs])
        return np.array([each.sum() for each in scores])

    def score_tokens(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[np.ndarray]:
        """For each prompt and reply, the log-probability of each token of the reply."""

        def forward(groups: list[list[int]]) -> list[dict[int, np.ndarray]]:
            tables = self.predict([pairs[group[0]] for group in groups])
            return [
                {i: _picked(table, pairs[i][1]) for i in group}
                for group, table in zip(groups, tables, strict=True)
            ]

        passes = _sharing(pairs)
        sizes = [self.size(*map(len, pairs[group[0]])) for group in passes]
        found = self._batched(forward, passes, sizes)
        scores = {index: score for group in found for index, score in group.items()}
        return [scores[index] for index in range(len(pairs))]

    @torch.no_grad()
    def predict(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[torch.Tensor]:
        """In one batch: the log-probability of every token, at each place of each reply."""
        if self.encoder_decoder:
            shifted = self.padded([self.reply_start + reply[:-1] for _, reply in pairs])[
                "input_ids"
            ]
            inputs = self.padded([prompt for prompt, _ in pairs]) | {"decoder_input_ids": shifted}
            firsts, width = [len(self.reply_start) - 1] * len(pairs), shifted.shape[1]
        else:
            inputs = self.padded([prompt + reply[:-1] for prompt, reply in pairs])
            firsts, width = [len(prompt) - 1 for prompt, _ in pairs], inputs["input_ids"].shape[1]
            if "logits_to_keep" in inspect.signature(self.model.forward).parameters:
                inputs["logits_to_keep"] = width - min(firsts)
        logits = self.model(**inputs, use_cache=False, return_dict=True).logits
        # From the end: virtual tokens add logits at the start and `logits_to_keep` drops some.
        return [
            row[first - width :][: len(reply)].float().log_softmax(-1)
            for row, first, (_, reply) in zip(logits, firsts, pairs, strict=True)
        ]

    def _batched(
        self, forward: Callable[[list[Any]], list[Any]], items: Sequence[Any], sizes: list[int]
    ) -> list[Any]:
        def boxed(batch: list[Any]) -> np.ndarray:
            return np.fromiter(forward(batch), dtype=object)

        return list(self.batcher.run(boxed, items, sizes)) if items else []

    def size(self, prompt: int, reply: int) -> int:
        """The positions that a prompt and its reply take, if they fit."""
        size = max(prompt, reply) if self.encoder_decoder else prompt + reply
        if size > self.token_limit:
            raise InputError(
                f"a prompt of {prompt:,} tokens and a reply of {reply:,} do not fit the model, "
                f"which reads {self.token_limit:,}"
            )
        return size

    def check_room(self, user: str, system: str | None, reply: int) -> None:
        """Refuse a request that leaves no room for a reply of this many tokens."""
        self.size(len(self.encode(self.prompt(user, system))), reply)

    @property
    def reply_start(self) -> Tokens:
        """What an encoder-decoder writes before every reply."""
        own = self.model.generation_config
        first = (
            own.bos_token_id if own.decoder_start_token_id is None else own.decoder_start_token_id
        )
        return [token for token in (first, own.forced_bos_token_id) if token is not None]

    @property
    def ends(self) -> list[int]:
        ends = self.model.generation_config.eos_token_id
        return [] if ends is None else [ends] if isinstance(ends, int) else list(ends)

    @property
    def _padding(self) -> int:
        return next(t for t in (self.tokenizer.pad_token_id, *self.ends, 0) if t is not None)

    def _until_end(self, tokens: Tokens) -> Tokens:
        ends = self.ends
        return tokens[: next((i for i, token in enumerate(tokens) if token in ends), None)]

    def padded(self, rows: Sequence[Tokens], left: bool = False) -> dict[str, Any]:
        ids = torch.full((len(rows), max(map(len, rows))), self._padding)
        mask = torch.zeros_like(ids)
        for index, row in enumerate(rows):
            place = slice(ids.shape[1] - len(row), None) if left else slice(len(row))
            ids[index, place], mask[index, place] = torch.tensor(row, dtype=torch.long), 1
        device = self.model.device
        return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


def language_model(model: Any, tokenizer: Any, batch_size: int | None = None) -> LanguageModel:
    batcher = Batcher(batch_size, model.device)
    # Each batch reads a large output layer, so a little padding is cheaper than more batches.
    batcher.most_padding = max(batcher.most_padding, 1.3)
    return LanguageModel(model, tokenizer, batcher)


@dataclass(frozen=True)
class Responder:
    """A language model as a function from users' messages to its greedy replies."""

    lm: LanguageModel
    reply_tokens: int
    system: str | None = None
    memory: dict[tuple[str, ...], list[str]] | None = None  # spares it a second, equal reply

    def __call__(self, messages: Sequence[str]) -> list[str]:
        memory, key = {} if self.memory is None else self.memory, tuple(messages)
        if key not in memory:
            prompts = [self.lm.prompt(each, self.system) for each in messages]
            memory[key] = self.lm.generate(prompts, self.reply_tokens)
        return list(memory[key])

    def fits(self, message: str) -> bool:
        try:
            self.lm.check_room(message, self.system, self.reply_tokens)
        except InputError:
            return False
        return True
