"""Small models for the tests of `robustify`, and the contract that all of them must meet."""

import torch
import transformers
from torch import nn

import proattention as pa

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 32,
    "initializer_range": 0.2,
    "pad_token_id": 1,
}
_EXTRA = {
    "albert": {"num_hidden_layers": 4, "embedding_size": 16},
    "bart": {"decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "init_std": 0.2},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 4},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "gpt_oss": {
        "num_key_value_heads": 2,
        "head_dim": 8,
        "sliding_window": 4,
        "num_local_experts": 4,
    },
    "llama": {"num_key_value_heads": 2},
    "mistral": {"num_key_value_heads": 2, "sliding_window": 4},
    "modernbert": {"local_attention": 6},
    "t5": {"d_kv": 8, "d_ff": 32, "decoder_start_token_id": 0},
}
_DEPTH = {"bart": "encoder_layers", "t5": "num_layers"}


def config(kind, **changes):
    sizes = SIZES | _EXTRA.get(kind, {}) | changes
    if kind in _DEPTH:
        sizes[_DEPTH[kind]] = sizes.pop("num_hidden_layers")
    return transformers.AutoConfig.for_model(kind, **sizes)


def tiny(kind, head="", attn_implementation=None, **changes):
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModel{head}")
    options = {"attn_implementation": attn_implementation} if attn_implementation else {}
    return auto.from_config(config(kind, **changes), **options).eval()


def text(tokens=9, left=False):
    ids = torch.randint(3, 50, (2, tokens), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    mask[0, slice(3) if left else slice(-3, None)] = 0
    return {"input_ids": ids, "attention_mask": mask}


@torch.no_grad()
def output(model, *args, **kwargs):
    """The model's first output; on `text()` if no input is given."""
    if not args:
        kwargs = text() | kwargs
        if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
            kwargs.setdefault("decoder_input_ids", kwargs["input_ids"][:, :5])
    result = model(*args, **kwargs)
    return result if isinstance(result, torch.Tensor) else result[0]


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def differs(ours, theirs):
    return (ours - theirs).abs().max() > 1e-3


def states(model):
    return [row.state for row in pa.status(model)]


def assert_contract(model, *args, **kwargs):
    """Plain at 0 steps, changed at 3, and exact when disabled or restored. Returns the change."""
    attributes = [set(vars(module)) for module in model.modules()]
    plain = output(model, *args, **kwargs)
    close(output(pa.robustify(model, "l1", steps=0), *args, **kwargs), plain)
    robust = output(pa.robustify(model, "l1"), *args, **kwargs)
    assert differs(robust, plain)
    assert all(row.state == "robust" and row.backend for row in pa.status(model))
    with pa.disabled(model):
        assert torch.equal(output(model, *args, **kwargs), plain)
    assert torch.equal(output(pa.restore(model), *args, **kwargs), plain)
    assert attributes == [set(vars(module)) for module in model.modules()]
    return robust


class Mixer(nn.Module):
    """Attention under a name that gives nothing away. Subclasses say how values are averaged."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project = nn.Linear(32, 96)

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        return self.mix(q, k, v).transpose(1, 2).flatten(2)


class Fused(Mixer):
    def mix(self, q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, scale=1.0)


class Spelled(Mixer):
    def mix(self, q, k, v):
        return (q @ k.mT).softmax(-1) @ v


def vectors(tokens=7):
    return torch.randn(2, tokens, 32, generator=torch.Generator().manual_seed(1))


def encoder(**options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 32, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 2).eval()
