"""What the cost table times: each architecture with random weights, once for every variant."""

from functools import partial
from typing import NamedTuple

import torch

import proattention as pa
from proattention import _rivals
from proattention._bench.dense import dense_fits, dense_mean, use_dense_attention
from proattention._bench.plans import LLAMA_1B, LLAMA_135M
from proattention._bench.workloads import decoding, encoding
from proattention._settings import Settings
from proattention.defences._stack import plain_copy

PLAIN, THREE_STEPS, ONE_STEP, TUNED, DENSE = "plain", "mcp", "mcp-1", "tuned", "dense"
SOFT_MEDIAN = "soft-median"
INAPPLICABLE, TOO_LARGE = "n/a", "too large"  # each stands in the place of a run
PAPERS = Settings(pa.MCP(gamma=4), steps=3)
PATCH, FEATURES, CLASSES, EDGES_PER_NODE = 16, 128, 7, 4

_TINY = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 50}
_T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
_T5_TINY = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "vocab_size": 50}
ARCHITECTURES = {  # at each size; what is not named is transformers' default
    "bert": [("tiny", _TINY), ("BERT-base", {}), ("BERT-base", {})],
    "vit": [("tiny", _TINY), ("ViT-B/16", {}), ("ViT-B/16", {})],
    "t5": [("tiny", _T5_TINY), ("T5-small", {}), ("T5-base", _T5_BASE)],
    "llama": [("tiny", _TINY), ("Llama-135M", LLAMA_135M), ("Llama-1B", LLAMA_1B)],
}


class Work(NamedTuple):
    runs: dict
    setup: dict
    defended: object  # the model of THREE_STEPS, which knows its back ends once it has run


def encoder(job, like, batch, length, layers):
    config, setup = _config(job, "bert", layers)
    runner = partial(encoding, _tokens(config, like, batch, length))
    return _workload(config, like, runner, batch * length**2, setup, _rivals.ATTENTIONS)


def vision(job, like, batch, patches, layers):
    side = PATCH * round(patches**0.5)
    config, setup = _config(job, "vit", layers, image_size=side)
    pixels = like.new_empty(batch, 3, side, side).normal_()
    scores = batch * (patches + 1) ** 2
    return _workload(config, like, lambda vit: partial(vit, pixels), scores, setup, _rivals.NAMES)


def without_rivals(kind, job, like, batch, length, layers):
    """T5 reads the tokens in its encoder and in its decoder. Neither model has an output head."""
    config, setup = _config(job, kind, layers)
    runner = partial(encoding, _tokens(config, like, batch, length))
    return _workload(config, like, runner, batch * length**2, setup)


def next_token(job, like, batch, length, layers):
    """The cache is filled with noise, which spares a long prefill."""
    from transformers import AutoModelForCausalLM, DynamicCache

    config, setup = _config(job, "llama", layers)
    cache, shape = DynamicCache(), (2, batch, config.num_key_value_heads, length, config.head_dim)
    for layer in range(config.num_hidden_layers):
        cache.update(*like.new_empty(shape).normal_(std=0.3), layer)
    runner = partial(decoding, _tokens(config, like, batch, 1), cache)
    return _workload(config, like, runner, batch * length, setup, kind=AutoModelForCausalLM)


def graph(job, like, batch, edges, layers):
    """The networks that `evaluate` trains, on one random graph, in float32."""
    from proattention._models.networks import NETWORKS

    nodes = edges // EDGES_PER_NODE
    with like.device:
        x, pairs = torch.randn(nodes, FEATURES), torch.randint(nodes, (2, edges))
        plain, median = (NETWORKS[name](FEATURES, CLASSES).eval() for name in ("gat", SOFT_MEDIAN))
    models = _defended(plain) | {SOFT_MEDIAN: median}
    runs = {name: partial(model, x, pairs) for name, model in models.items()}
    fits = dense_fits(plain.first.heads * nodes**2, x)
    runs[DENSE] = dense_gat(plain, x, pairs) if fits else TOO_LARGE
    setup = {"model": "GAT", "layers": 2, "of_layers": 2, "batch": 1, "dtype": "float32"}
    return Work(runs, setup, models[THREE_STEPS])


def dense_gat(model, x, pairs):
    """The same GAT on an adjacency matrix, as in the authors' code."""
    absent = ~torch.eye(len(x), dtype=torch.bool, device=x.device)
    absent[pairs[1], pairs[0]] = False

    def layer(conv, x):
        values = conv.lin(x).unflatten(1, (conv.heads, -1)).transpose(0, 1)
        source, target = (values @ each[0, :, :, None] for each in (conv.att_src, conv.att_dst))
        scores = torch.nn.functional.leaky_relu(target + source.mT, conv.negative_slope)
        weights = scores.masked_fill_(absent, -torch.inf).softmax(-1)
        return dense_mean(weights, values, PAPERS).transpose(0, 1).flatten(1) + conv.bias

    return lambda: layer(model.second, model.activation(layer(model.first, x)))


def _config(job, kind, layers, **changes):
    from transformers import AutoConfig

    title, sizes = job.pick(*ARCHITECTURES[kind])
    config = AutoConfig.for_model(kind, **sizes, **changes)
    setup = {"model": title, "of_layers": config.num_hidden_layers}
    config.num_hidden_layers = setup["layers"] = layers or config.num_hidden_layers
    if config.is_encoder_decoder:
        config.num_decoder_layers = config.num_hidden_layers
    return config, setup


def _tokens(config, like, batch, length):
    return torch.randint(config.vocab_size, (batch, length), device=like.device)


def _defended(plain):
    robust = {THREE_STEPS: PAPERS.steps, ONE_STEP: 1}
    return {PLAIN: plain} | {
        name: pa.robustify(plain_copy(plain), PAPERS.penalty, steps=steps)
        for name, steps in robust.items()
    }


def _workload(config, like, runner, scores_per_head, setup, rivals=(), kind=None):
    from transformers import AutoModel

    with like.device:
        plain = (kind or AutoModel).from_config(config, dtype=like.dtype).eval()
    models, heads = _defended(plain), config.num_attention_heads
    if rivals:  # like them, damping is for encoders
        spread = torch.linspace(0.5, 1.5, heads)
        tuned = {"temperature": spread, "damping": spread / 4, "output_gain": spread}
        models[TUNED] = pa.robustify(plain_copy(plain), steps=0, **tuned)
    for name in rivals:
        _rivals.install(models.setdefault(name, plain_copy(plain)), name)
    runs = {name: runner(model) for name, model in models.items()}
    if not dense_fits(heads * scores_per_head, like):
        runs[DENSE] = TOO_LARGE
    elif use_dense_attention(dense := plain_copy(plain), PAPERS):
        runs[DENSE] = runner(dense)
    return Work(runs, setup, models[THREE_STEPS])
