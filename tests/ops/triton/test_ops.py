"""Refusals, and the kernels under autograd, torch.compile and CUDA graphs."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import proattention as pa
from proattention._ops import dispatch
from proattention._ops import triton as backend
from proattention._ops.call import make_call
from proattention._ops.triton import arguments, ops
from proattention._ops.triton.card import Card
from proattention._settings import Settings
from tests.ops.parity import relative_error, run
from tests.ops.triton.cases import case, launches, noise, on


def _tensors(device, queries, keys, **options):
    inputs = on(device, case(queries, keys, **options).inputs)
    return inputs["query"], inputs["key"], inputs["value"]


def _attention(query, key, value, mask=None, backend="triton"):
    return pa.attention(query, key, value, mask, enable_gqa=True, penalty="l1", backend=backend)


def _compiled(function, device, **options):
    """One whole graph, which may not be compiled a second time."""
    torch.compiler.reset()
    compiler = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(function, backend=compiler, fullgraph=True, **options)
    return torch._dynamo.config.patch(error_on_recompile=True)(compiled)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"dropout_p": 0.1}, "no attention dropout"),
        ({"dtype": torch.float64}, "not torch.float64"),
        ({"bias": torch.zeros(4, dtype=torch.float64)}, "not torch.float64"),
        ({"size": 264}, "head sizes up to 256"),
        ({"keys": 0}, "empty"),
        ({"queries": 0}, "empty"),
    ],
)
def test_refusals(device, options, reason):
    with pytest.raises(ValueError, match=f"triton back end cannot serve this call: .*{reason}"):
        run("triton", on(device, case(**{"queries": 3, "keys": 4} | options).inputs))


def test_a_bias_gradient_is_refused_when_it_must_be_deterministic(device):
    inputs = on(device, case(3, 4, bias=torch.zeros(4)).inputs)
    inputs["bias"].requires_grad_()
    torch.use_deterministic_algorithms(True)
    try:
        assert "no fixed order" in backend.refusal(make_call(settings=Settings(), **inputs))
    finally:
        torch.use_deterministic_algorithms(False)


def test_devices_that_are_refused():
    assert "these are on cpu" in backend.refusal(make_call(*_tensors("cpu", 3, 4), Settings()))
    on_gpu = SimpleNamespace(query=SimpleNamespace(device=torch.device("cuda", 0)))
    with mock.patch.object(torch.version, "hip", "7.0"):
        assert "not ROCm" in backend.refusal(on_gpu)
    with mock.patch.object(backend, "card_of", return_value=Card(75, 65536, 40)):
        assert "this GPU has 7.5" in backend.refusal(on_gpu)


def test_the_custom_ops_keep_torch_s_rules(device):
    inputs = on(device, case(3, 5, heads=(1, 1), bias=noise(5), sinks=noise(1)).inputs)
    call = make_call(settings=Settings("huber", steps=1), **inputs)
    torch.library.opcheck(ops.inference, tuple(call), test_utils=("test_schema", "test_faketensor"))
    for x in (call.query, call.key, call.value, call.bias, call.sinks):
        x.requires_grad_()
    torch.library.opcheck(ops.training, (*call, True))


def test_second_derivatives_name_the_back_end_that_has_them(device):
    query, key, value = _tensors(device, 2, 3)
    output = _attention(query.requires_grad_(), key, value)
    (grad,) = torch.autograd.grad(output.sum(), query, create_graph=True)
    with pytest.raises(NotImplementedError, match='backend="reference"'):
        grad.sum().backward()


def test_lengths_need_no_new_graph_or_binary(device):
    compiled = _compiled(_attention, device, dynamic=True)
    with launches() as seen:
        for queries, keys in (5, 7), (16, 16), (3, 129), (17, 192):
            tensors = _tensors(device, queries, keys)
            assert torch.equal(compiled(*tensors), _attention(*tensors))
    assert sorted(variant.kernel for variant in {v for _, v, _ in seen}) == ["short", "stream"]


def test_compiled_decoding_over_a_static_cache(device):
    compiled = _compiled(_attention, device, dynamic=True)
    query, key, value = _tensors(device, 1, 40)
    for filled in (3, 30):
        output = compiled(query, key, value, torch.arange(40, device=device) < filled)
        assert torch.equal(output, _attention(query, key[:, :, :filled], value[:, :, :filled]))


def test_compiled_training(device):
    def attention(*tensors):
        return pa.attention(*tensors, is_causal=True, enable_gqa=True, backend="triton")

    compiled = _compiled(attention, device)
    tensors = [x.requires_grad_() for x in _tensors(device, 5, 5)]
    found, expected = (
        torch.autograd.grad(f(*tensors).sum(), tensors) for f in (compiled, attention)
    )
    torch.testing.assert_close(found, expected)


def test_settings_first_seen_during_capture_are_filled_in_on_the_device(device):
    tensors = _tensors(device, 3, 9)
    for penalty in pa.Huber(1.2345), [pa.MCP(3.21), pa.L1()]:
        options = {"enable_gqa": True, "penalty": penalty, "backend": "triton"}
        expected = pa.attention(*tensors, **options)
        with mock.patch.multiple(arguments, is_capturing=lambda _: True, _tables={}):
            assert torch.equal(pa.attention(*tensors, **options), expected)
            assert not arguments._tables


@pytest.mark.gpu
def test_auto_chooses_the_kernels():
    call = make_call(*_tensors("cuda", 3, 4), Settings())
    assert dispatch.choose(call, "auto").backend == "triton"
    assert dispatch.choose(call._replace(dropout_p=0.1), "auto").backend == "tiled"


@pytest.mark.gpu
@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (300, 300), (1, 300), (1, 5000)])
def test_cuda_graphs_replay_with_new_inputs(queries, keys):
    tensors = _tensors("cuda", queries, keys, size=64)
    mask = torch.ones(keys, dtype=torch.bool, device="cuda")
    _attention(*tensors, mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = _attention(*tensors, mask)
    tensors[2].mul_(2)
    mask[keys // 2 :] = False
    graph.replay()
    assert torch.equal(output, _attention(*tensors, mask))


@pytest.mark.gpu
def test_a_first_use_under_compiled_cuda_graphs():
    torch.compiler.reset()
    compiled = torch.compile(_attention, mode="reduce-overhead", fullgraph=True)
    tensors = _tensors("cuda", 1, 2000, size=48)
    outputs = [compiled(*tensors).clone() for _ in range(4)]
    assert all(torch.equal(output, _attention(*tensors)) for output in outputs)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
def test_long_inputs_and_their_memory(size):
    tensors = _tensors("cuda", 4096, 4096, heads=(8, 2), size=size, dtype=torch.bfloat16)
    mask = torch.arange(4096, device="cuda") >= 1000
    _attention(*tensors, mask)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    output = _attention(*tensors, mask)
    assert torch.cuda.max_memory_allocated() - before <= 1.1 * output.nbytes
    assert relative_error(output, _attention(*tensors, mask, "tiled").cpu().double()) < 8e-3


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two NVIDIA GPUs")
def test_a_device_that_is_not_the_current_one():
    first, second = (_attention(*_tensors(device, 9, 200)) for device in ("cuda:0", "cuda:1"))
    torch.testing.assert_close(first.cpu(), second.cpu())
