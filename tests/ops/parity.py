"""Random attention calls, and the check of a back end against the float64 reference."""

import math
import random
from dataclasses import dataclass

import torch

import proattention as pa
from proattention._ops import dispatch
from proattention._ops.call import make_call
from proattention._settings import Settings
from tests.ops import float64

PENALTIES = [pa.L1(), pa.Huber(1.5), pa.MCP(4), pa.HuberMCP(1, 4)]
DIFFERENTIABLE = ("query", "key", "value", "bias", "sinks")
# Relative RMS error. Half precision allows for rounding the output, and little more.
TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@dataclass
class Case:
    inputs: dict  # the arguments of `make_call`
    settings: dict


def random_case(
    seed, dtype, lengths=(1, 2, 3, 5, 16, 17, 31, 33, 63, 111), sizes=(1, 7, 16, 40, 64)
):
    """Awkward shapes, strides as in real models, and any mix of masks and settings."""
    pick, generator = random.Random(seed), torch.Generator().manual_seed(seed)

    def noise(*shape):
        return torch.randn(shape, generator=generator)

    def sometimes(chance=0.3):
        return pick.random() < chance

    batch, key_heads, group = pick.choice((1, 2)), pick.choice((1, 2)), pick.choice((1, 1, 2, 3))
    heads, queries = key_heads * group, pick.choice(lengths)
    keys = queries if sometimes(0.4) else pick.choice(lengths)
    size = pick.choice(sizes)
    value_size = pick.choice(sizes) if sometimes() else size

    def tokens(count, length, width, spread=1.0):
        x = (noise(batch, length, count, width) * spread).to(dtype).transpose(1, 2)
        return x.contiguous() if sometimes() else x

    def mask_shape():
        rows = pick.choice((1, queries))
        return pick.choice((1, batch)), pick.choice((1, 1, heads)), rows, keys

    inputs = {
        "query": tokens(heads, queries, size, pick.choice((1, 1, 3))),
        "key": tokens(key_heads, keys, size),
        # This spread puts distances on both sides of delta and gamma.
        "value": tokens(key_heads, keys, value_size, 2.5 / math.sqrt(value_size)),
    }
    if sometimes(0.5):
        inputs["keep"] = noise(*mask_shape()) > -0.8
        if sometimes(0.5):  # padding, which empties whole tiles and causal rows
            inputs["keep"][0, ..., pick.choice((slice(keys // 2), slice(keys // 2, None)))] = False
    if sometimes():
        hide = pick.choice((-math.inf, torch.finfo(dtype).min))
        bias = noise(*mask_shape())
        inputs["bias"] = bias.to(dtype).masked_fill(bias < -1, hide)
    if sometimes(0.4):
        inputs["last_diagonal"] = pick.choice((0, keys - queries, 4))
    if sometimes(0.2):
        inputs["first_diagonal"] = inputs.get("last_diagonal", 0) - pick.choice((1, 6, 40))
    if sometimes(0.2):
        inputs["sinks"] = noise(heads).to(dtype)
    if sometimes(0.2):
        inputs["softcap"] = 2.0
    if sometimes():
        inputs["scale"] = 0.2
    settings = {
        "penalty": pick.choices(PENALTIES, k=heads) if sometimes() else pick.choice(PENALTIES),
        "steps": pick.choice((0, 1, 2, 3, 3, 3)),
        "step_size": pick.choice((1.0, 1.0, 0.6, [0.5, *pick.choices((0.0, 1.0), k=heads - 1)])),
    }
    return Case(inputs, settings)


def run(backend, inputs, **settings):
    call = make_call(settings=Settings(**settings), **inputs)
    return dispatch.attend(call, backend)[0]


def relative_error(found, expected, floor=1e-30):
    error = (found.detach().cpu().double() - expected.detach()).norm()
    return float(error / expected.detach().norm().clamp(min=floor))


def _copies(inputs, differentiable, device="cpu"):
    copies = {n: x.detach().to(device) if torch.is_tensor(x) else x for n, x in inputs.items()}
    leaves = {name: copies[name] for name in DIFFERENTIABLE if name in copies}
    return copies, {name: x.requires_grad_(differentiable) for name, x in leaves.items()}


def check_output(backend, case, device="cpu", tolerance=None):
    dtype = case.inputs["query"].dtype
    found = run(backend, _copies(case.inputs, False, device)[0], **case.settings)
    expected = float64.attention(**case.inputs, **case.settings)
    assert (found.dtype, found.shape) == (dtype, expected.shape)
    assert relative_error(found, expected) <= (tolerance or TOLERANCE[dtype])


def check_gradients(backend, case, gradient, device="cpu", tolerance=None):
    dtype, settings = case.inputs["query"].dtype, {**case.settings, "gradient": gradient}
    inputs, leaves = _copies(case.inputs, True, device)
    output = run(backend, inputs, **settings)
    seed = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    found = torch.autograd.grad(output, list(leaves.values()), seed.to(device))
    inputs, leaves = _copies(case.inputs, True)
    output = float64.attention(**inputs, **settings)
    expected = torch.autograd.grad(output, list(leaves.values()), seed.double())
    for name, ours, theirs in zip(leaves, found, expected, strict=True):
        # The floor serves gradients that are exactly 0, such as a query's with a single key.
        error = relative_error(ours, theirs.double(), floor=0.1)
        assert error <= (tolerance or max(10 * TOLERANCE[dtype], 1e-6)), name


def random_qkv(batch=2, heads=3, queries=37, keys=37, size=16, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(batch, heads, tokens, size) for tokens in (queries, keys, keys)]
    query, key, value = (torch.randn(shape, generator=generator) for shape in shapes)
    return query.to(dtype), key.to(dtype), (value * 2.5 / math.sqrt(size)).to(dtype)


def check_adjusted(backend, steps, dtype=torch.float32, device="cpu"):
    """Temperature, gain and damping with padding and grouped heads, against their definition."""
    given = {"temperature": [2, 0.5], "output_gain": [0.5, 1.5], "damping": [1, -0.5]}
    temperature, gain, damping = (torch.tensor(x).view(2, 1, 1) for x in given.values())
    query, key, value = random_qkv(1, 2, 9, 9, dtype=dtype)
    inputs = {"query": query, "key": key[:, :1], "value": value[:, :1]}
    keep, settings = (torch.arange(9) < 7).view(1, 1, 1, 9), {"penalty": pa.L1(), "steps": steps}
    ours, leaves = _copies(inputs, True, device)
    found = pa.attention(
        **ours, attn_mask=keep.to(device), enable_gqa=True, backend=backend, **settings, **given
    )
    theirs, originals = _copies(inputs, True)
    query = theirs.pop("query").double()
    query = (query - damping * query[:, :, :7].mean(2, keepdim=True)) / temperature
    expected = float64.attention(query, **theirs, keep=keep, **settings) * gain
    assert found.dtype == dtype
    assert relative_error(found, expected) <= TOLERANCE[dtype]
    if found.requires_grad:
        found.sin().sum().backward()
        expected.sin().sum().backward()
        for name, leaf in leaves.items():
            assert relative_error(leaf.grad, originals[name].grad.double()) <= 10 * TOLERANCE[dtype]
