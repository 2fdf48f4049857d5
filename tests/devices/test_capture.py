"""Wherever a CUDA graph can record the plain model, it can record the defended one."""

from contextlib import nullcontext

import pytest
import torch
import transformers

import proattention as pa
from proattention._adapters.banded_mask import SHORTEST
from tests.adapters.mechanisms import PER_HEAD
from tests.adapters.models import Fused, Spelled, close, differs, encoder, text, tiny, vectors
from tests.devices.simulated import DeviceFault, simulated

pytestmark = pytest.mark.usefixtures("quick_collections")

TEXT = ("bert", "llama", "mistral", "modernbert", "gpt2", "albert", "deberta-v2", "t5")
HANDWRITTEN = {"fused": Fused, "spelled": Spelled, "encoder": encoder}


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def replayed(request):
    """Runs a function as a CUDA graph, after the usual warm-up, and gives its result."""

    def replayed(run):
        for _ in range(2):  # the second graph holds any kernel that only a capture asks for
            run()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                result = run()
        graph.replay()
        return result.clone()

    with simulated("cuda") if request.param == "simulated" else nullcontext():
        yield replayed


def on_the_gpu(kind, tokens=9, padded=True):
    """A model, and a function that runs it on inputs that are already there."""
    if kind in HANDWRITTEN:
        model, inputs = HANDWRITTEN[kind]().cuda(), vectors().cuda()
        return model, torch.no_grad()(lambda: model(inputs))
    model = tiny(kind, num_hidden_layers=1, max_position_embeddings=2 * SHORTEST).cuda()
    inputs = {name: x.cuda() for name, x in text(tokens).items() if padded or name == "input_ids"}
    inputs |= {"decoder_input_ids": inputs["input_ids"]} if kind == "t5" else {}
    return model, torch.no_grad()(lambda: model(**inputs, use_cache=False)[0])


def check(replayed, model, run, **settings):
    try:
        plain = replayed(run)
    except (DeviceFault, RuntimeError) as fault:
        pytest.skip(f"plain {type(model).__name__} cannot be captured either: {fault}")
    pa.robustify(model, "l1", **settings)
    close(found := replayed(run), run(), 1e-2)
    assert differs(found, plain)


@pytest.mark.integration
@pytest.mark.parametrize("kind", [*TEXT, *HANDWRITTEN])
def test_each_kind_of_model(kind, replayed):
    check(replayed, *on_the_gpu(kind))


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", ["bert", "llama", "mistral"])
def test_long_inputs(kind, padded, replayed):
    check(replayed, *on_the_gpu(kind, SHORTEST, padded))


@pytest.mark.parametrize("kind", ["bert", "spelled"])
def test_settings_for_each_head(kind, replayed):
    check(replayed, *on_the_gpu(kind), **PER_HEAD)


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize("tokens", [1, SHORTEST])
def test_a_static_cache(tokens, replayed):
    model = tiny("llama", num_hidden_layers=1).cuda()
    cache = transformers.StaticCache(model.config, SHORTEST + 4)
    ids = text(max(tokens, 4))["input_ids"].cuda()

    @torch.no_grad()
    def run():
        cache.reset()
        return [model(part, past_key_values=cache)[0] for part in ids.split(tokens, 1)][-1]

    check(replayed, model, run)


def test_training_with_attention_dropout(replayed):
    tensors = [x.cuda().requires_grad_() for x in torch.randn(3, 1, 2, 9, 16)]

    def run():
        return torch.autograd.grad(pa.attention(*tensors, dropout_p=0.5).sum(), tensors)[2]

    assert replayed(run).isfinite().all()


def test_a_padded_long_input_is_captured_with_the_options_of_its_warm_up(cuda, variants):
    model, run = on_the_gpu("llama", SHORTEST)
    pa.robustify(model, "l1")
    run()
    with cuda.capture():
        run()
    assert variants.captured == variants.warmed != set()


def test_a_first_use_leaves_nothing_in_a_compiled_graphs_pool(cuda):
    tensors = torch.randn(3, 1, 2, 9, 16).cuda()
    with cuda.pool():
        pa.attention(*tensors, penalty=pa.Huber(0.123))


@pytest.mark.gpu
def test_tiled_under_compiled_cuda_graphs_on_a_real_gpu():
    def attend(*tensors):
        return pa.attention(*tensors, penalty=pa.Huber(0.321), backend="tiled")

    compiled = torch.compile(attend, mode="reduce-overhead", fullgraph=True)
    tensors = [torch.randn(1, 2, 9, 16, device="cuda") for _ in range(3)]
    found = [compiled(*tensors).clone() for _ in range(3)]
    close(found[-1], attend(*tensors))
