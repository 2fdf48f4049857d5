"""Several prompts that are all continued by the same tokens, and never see each other.

Each prompt is read alone. Only the steps after that share a batch, and only where a batch is known
to change nothing but the last digits of float32.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .._adapters.install import is_robustified
from .._support.pretrained import backbone_of
from .language import LanguageModel

Ids = tuple[int, ...]
# The tests compare each of these in a batch and alone. A family is left out if its rows can meet,
# as they do where experts have a capacity.
BATCHED_FAMILIES = (
    "t5", "mt5", "bart", "gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "gemma", "olmo2",
)  # fmt: skip
_FIXED_ROPE = ("default", "linear", "llama3", "yarn")  # the others follow the batch's longest row
MOST_PADDING = 2  # longest over shortest in a batch


class Prefill(NamedTuple):
    """What is kept of a prompt: an encoder's states, or else a cache and the first logits."""

    state: Any
    logits: Tensor | None = None


def rows_stay_apart(lm: LanguageModel) -> bool:
    """Whether rows may share a batch. Quantisers take their scales from the whole of one."""
    model, config = lm.model, lm.model.config
    if config.model_type not in BATCHED_FAMILIES or lm.virtual_tokens:
        return False
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    homes = ("torch.nn.", "transformers.", "peft.")
    return (
        rope in _FIXED_ROPE
        and not getattr(config, "sliding_window", None)
        and not is_robustified(model)  # its reweighting can magnify rounding
        and all(type(module).__module__.startswith(homes) for module in model.modules())
        and all(type(x) is nn.Parameter and x.dtype == torch.float32 for x in model.parameters())
        and not torch.is_autocast_enabled(model.device.type)
        and _has_full_products()
    )


def _has_full_products() -> bool:
    backends: Any = torch.backends
    chosen = (getattr(x.matmul, "fp32_precision", "?") for x in (backends.cuda, backends.mkldnn))
    return all(each in ("none", "ieee") for each in chosen)


class Continuations:
    """Call it on the reply so far, for the next token's logits with a row for each prompt.

    Args:
        shared: The tokens that begin every prompt, which a causal model reads only once.
        memory: Keeps prompts that were read, for later objects on the same model.
    """

    def __init__(
        self, lm: LanguageModel, prompts: Sequence[Ids], shared: Ids = (),
        memory: dict[Ids, Prefill] | None = None,
    ) -> None:  # fmt: skip
        self.lm, self.prompts, self.batched = lm, prompts, rows_stay_apart(lm)
        self.shared = shared if self.batched and not lm.encoder_decoder else ()
        self.memory = {} if memory is None else memory
        takes = inspect.signature(backbone_of(lm.model).forward).parameters
        trims = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        self._options: dict[str, Any] = {"return_dict": True, **trims}
        # transformers renamed this keyword within the range that we support.
        self._keyword = "cache" if "cache" in takes else "past_key_values"
        self._fed: Ids | None = None
        self._batches: list[tuple[list[int], Iterator[Tensor]]] = []

    @torch.no_grad()
    def __call__(self, reply: Ids) -> Tensor:
        done = self._fed
        if done is None or len(reply) <= len(done) or reply[: len(done)] != done:
            self._batches, done = [(rows, self._steps(rows)) for rows in self._grouped()], None
        order = torch.tensor([row for rows, _ in self._batches for row in rows]).argsort()
        for length in range(0 if done is None else len(done) + 1, len(reply) + 1):
            self._fed = reply[:length]
            found = [next(steps) for _, steps in self._batches]
        return torch.cat(found)[order.to(found[0].device)]

    def _grouped(self) -> list[list[int]]:
        most = self.lm.batcher.batch_size if self.batched else 1
        groups: list[list[int]] = []
        for row in sorted(range(len(self.prompts)), key=lambda i: len(self.prompts[i])):
            longest = MOST_PADDING * len(self.prompts[groups[-1][0]]) if groups else 0
            if len(self.prompts[row]) <= longest and len(groups[-1]) < most:
                groups[-1].append(row)
            else:
                groups.append([row])
        return groups

    def _steps(self, rows: list[int]) -> Iterator[Tensor]:
        prompts = [self.prompts[row] for row in rows]
        for prompt in (prompt for prompt in prompts if prompt not in self.memory):
            self.memory[prompt] = self._read(prompt)
        steps = self._decoder_steps if self.lm.encoder_decoder else self._causal_steps
        return steps(prompts, [self.memory[prompt] for prompt in prompts])

    def _ids(self, tokens: Sequence[int], rows: int = 1) -> Tensor:
        return torch.tensor([list(tokens)] * rows, device=self.lm.model.device)

    def _alone(self, tokens: Ids, **options: Any) -> Any:
        ids = self._ids(tokens)
        return self.lm.model(
            input_ids=ids, attention_mask=torch.ones_like(ids), **self._options | options
        )

    def _cached(self, cache: Any, **inputs: Any) -> Any:
        return self.lm.model(**inputs, **{self._keyword: cache}, use_cache=True, **self._options)

    @cached_property
    def _shared_cache(self) -> Any:
        return self._alone(self.shared, use_cache=True)[self._keyword]

    def _read(self, prompt: Ids) -> Prefill:
        if self.lm.encoder_decoder:
            if self.lm.virtual_tokens:  # only the whole model adds them
                return Prefill(None)
            encoder, ids = self.lm.model.get_encoder(), self._ids(prompt)
            mask = torch.ones_like(ids)
            return Prefill(encoder(input_ids=ids, attention_mask=mask, return_dict=True))
        if self.shared:
            rest = self._ids(prompt[len(self.shared) :])
            output = self._cached(copy.deepcopy(self._shared_cache), input_ids=rest)
        else:
            output = self._alone(prompt, use_cache=True)
        # Other models keep their state in their layers, where the rows would share it.
        cache = output.get(self._keyword)
        usable = type(cache).__name__ == "DynamicCache" and not self.lm.virtual_tokens
        return Prefill(cache if usable else None, output.logits[:, -1].clone())

    def _causal_steps(self, prompts: list[Ids], read: list[Prefill]) -> Iterator[Tensor]:
        yield torch.cat([each.logits for each in read if each.logits is not None])
        while read[0].state is None:
            yield self._alone(prompts[0] + (self._fed or ()), use_cache=False).logits[:, -1]
        lengths = self._ids(list(map(len, prompts))).T
        width = max(map(len, prompts))
        mask = (torch.arange(width, device=lengths.device) >= width - lengths).long()
        cache = copy.deepcopy(read[0].state)
        for index, layer in enumerate(cache.layers if len(read) > 1 else ()):
            for name in ("keys", "values"):
                parts = (getattr(each.state.layers[index], name) for each in read)
                joined = torch.cat([pad(x, (0, 0, width - x.shape[2], 0)) for x in parts])
                setattr(layer, name, joined)
        while reply := self._fed:
            mask = pad(mask, (0, 1), value=1)
            places = {"attention_mask": mask, "position_ids": lengths + len(reply) - 1}
            ids = self._ids(reply[-1:], len(read))
            yield self._cached(cache, input_ids=ids, **places if len(read) > 1 else {}).logits[
                :, -1
            ]

    def _decoder_steps(self, prompts: list[Ids], read: list[Prefill]) -> Iterator[Tensor]:
        start, cache = tuple(self.lm.reply_start), None
        while read[0].state is None:
            reply = self._ids(start + (self._fed or ()))
            yield self._alone(prompts[0], decoder_input_ids=reply, use_cache=False).logits[:, -1]
        mask = self.lm.padded(list(map(list, prompts)))["attention_mask"]
        encoded = read[0].state
        if len(read) > 1:
            states = [each.state.last_hidden_state[0] for each in read]
            joined = nn.utils.rnn.pad_sequence(states, batch_first=True)
            encoded = type(encoded)(last_hidden_state=joined)
        while True:
            whole = start + (self._fed or ())
            ids = self._ids(whole if cache is None else whole[-1:], len(read))
            output = self._cached(
                cache, encoder_outputs=encoded, attention_mask=mask, decoder_input_ids=ids
            )
            cache = output.get(self._keyword)
            yield output.logits[:, -1]
