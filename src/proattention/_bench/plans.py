"""What is measured on each kind of device."""

from pathlib import Path
from typing import Any, NamedTuple


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False

    def __str__(self) -> str:
        heads = f"{self.heads}" + (f"/{self.key_heads}" if self.key_heads != self.heads else "")
        kind = " decode" if self.queries == 1 else " causal" if self.causal else ""
        return f"{self.batch}x{heads}x{self.keys}x{self.size}{kind}"


class ModelJob(NamedTuple):
    name: str  # without `model_type`, a Hub name or a folder; only its config is read
    batch: int
    tokens: int
    decode: bool = False  # one more token after this many, instead of all of them
    model_type: str | None = None
    config: dict[str, Any] | None = None
    text: Path | None = None  # with this, the weights are read too, and the model reads the text

    def __str__(self) -> str:
        return f"{self.name} {self.batch}x{self.tokens}{' decode' if self.decode else ''}"


class Plan(NamedTuple):
    operator: list[Shape]
    backward: list[Shape]
    memory: list[Shape]
    models: list[ModelJob]


def _llama(width: int, hidden: int, layers: int, heads: int, key_heads: int, words: int) -> Any:
    return {
        "hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": key_heads, "vocab_size": words,
        "max_position_embeddings": 8192, "tie_word_embeddings": True,
    }  # fmt: skip


LLAMA_135M = _llama(576, 1536, 30, 9, 3, 49152)
LLAMA_1B = _llama(2048, 8192, 16, 32, 8, 128256)

CPU = Plan(
    operator=[
        Shape(32, 12, 12, 32, 32, 64),
        Shape(8, 12, 12, 128, 128, 64),
        Shape(4, 12, 12, 197, 197, 64),
        Shape(1, 12, 12, 512, 512, 64),
        Shape(1, 9, 9, 2048, 2048, 64, causal=True),
        Shape(1, 9, 3, 1, 512, 64),
    ],
    backward=[Shape(8, 12, 12, 128, 128, 64), Shape(1, 12, 12, 512, 512, 64)],
    memory=[Shape(1, 9, 9, n, n, 64, causal=True) for n in (4096, 8192, 16384, 32768)],
    models=[
        ModelJob("DistilBERT", 8, 128, model_type="distilbert"),
        ModelJob("Llama-135M", 1, 512, True, "llama", LLAMA_135M),
    ],
)

_GPU_PREFILL = [
    Shape(32, 12, 12, 128, 128, 64),
    Shape(64, 12, 12, 197, 197, 64),
    Shape(8, 12, 12, 512, 512, 64),
    Shape(2, 32, 8, 2048, 2048, 128, causal=True),
    Shape(1, 32, 32, 8192, 8192, 128, causal=True),
]
GPU = Plan(
    operator=[
        *_GPU_PREFILL,
        Shape(1, 32, 32, 32768, 32768, 128, causal=True),
        Shape(1, 32, 8, 1, 4096, 128),
        Shape(16, 32, 8, 1, 4096, 128),
    ],
    backward=_GPU_PREFILL,
    memory=[Shape(1, 32, 8, n, n, 128, causal=True) for n in (4096, 16384, 65536)],
    models=[
        ModelJob("BERT-base", 32, 128, model_type="bert"),
        ModelJob("Llama-1B", 1, 2048, False, "llama", LLAMA_1B),
        ModelJob("Llama-1B", 1, 2048, True, "llama", LLAMA_1B),
    ],
)
