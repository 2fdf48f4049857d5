"""The choice of back end, and life inside PyTorch's compilers and transforms."""

import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import proattention as pa
from proattention._ops import dispatch
from proattention._ops.call import make_call
from proattention._ops.functional import attention_with
from proattention._ops.native import library
from proattention._ops.tiled import passes
from proattention._settings import Settings
from tests.ops.parity import random_qkv


@pytest.mark.parametrize("gradients", [False, True])
def test_the_cpu_is_served_by_native(gradients):
    tensors = [x.requires_grad_() for x in random_qkv()]
    with torch.set_grad_enabled(gradients):
        assert attention_with(Settings(), *tensors)[1].backend == "native"


@pytest.mark.parametrize(
    ("prepare", "options", "reason"),
    [
        (torch.Tensor.double, {}, "float64"),
        (torch.Tensor.clone, {"dropout_p": 0.1}, "no dropout"),
        (lambda x: x.to("meta"), {}, "the tensors are on meta"),
    ],
)
def test_what_native_cannot_serve_is_tiled_or_refused_with_the_reason(prepare, options, reason):
    tensors = [prepare(x) for x in random_qkv()]
    choice = attention_with(Settings(), *tensors, **options)[1]
    assert choice.backend == "tiled"
    assert reason in choice.reason
    with pytest.raises(ValueError, match=f"native back end cannot serve this call: .*{reason}"):
        pa.attention(*tensors, **options, backend="native")


def test_without_a_usable_kernel_tiled_serves(tmp_path, monkeypatch):
    assert "lacks AVX2" in library.load([]).fault
    (tmp_path / "kernel_avx512.so").write_text("damaged")
    assert "did not load" in library.load(["avx512"], tmp_path).fault
    monkeypatch.setattr(library, "LOADED", library.load(["avx2"], tmp_path))
    choice = attention_with(Settings(), *random_qkv())[1]
    assert choice.backend == "tiled"
    assert "was not built" in choice.reason


def test_a_triton_that_does_not_import_leaves_the_call_to_tiled_with_one_warning(monkeypatch):
    monkeypatch.setattr(dispatch, "_HAS_TRITON", True)
    monkeypatch.setattr(dispatch, "_unimportable", {})
    monkeypatch.setitem(sys.modules, "proattention._ops.triton", None)
    monkeypatch.delattr("proattention._ops.triton", raising=False)
    with FakeTensorMode():
        call = make_call(*[torch.empty(1, 1, 2, 16, device="cuda")] * 3, Settings())
    with pytest.warns(UserWarning, match="triton back end is not used") as caught:
        assert [dispatch.choose(call, "auto").backend for _ in range(2)] == ["tiled"] * 2
    assert len(caught) == 1
    with pytest.raises(ValueError, match="cannot serve this call: it could not be imported"):
        dispatch.choose(call, "triton")


@pytest.mark.usefixtures("native_build")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("bias_shape", [(150,), (4, 1, 150), (2, 1, 150, 150)], ids=str)
def test_native_results_do_not_depend_on_the_number_of_threads(bias_shape, dtype):
    query, key, value = random_qkv(2, 4, 150, 150, dtype=dtype)
    tensors = [
        x.requires_grad_() for x in (query, key[:, :2], value[:, :2], torch.randn(bias_shape))
    ]
    options = {"is_causal": True, "enable_gqa": True, "penalty": ["mcp", "huber"] * 2}
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            output = pa.attention(*tensors, **options, backend="native")
            results.append([output, *torch.autograd.grad(output, tensors, output.detach())])
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("op", ["native", "tiled"])
def test_the_custom_ops_are_registered_correctly(op):
    *tensors, bias = (x.requires_grad_() for x in (*random_qkv(1, 2, 5, 7), torch.randn(5, 7)))
    call = make_call(*tensors, Settings(), bias=bias, last_diagonal=2)
    arguments = (*call, None) if op == "tiled" else tuple(call)
    outcome = torch.library.opcheck(getattr(torch.ops.proattention, op), arguments)
    assert set(outcome.values()) == {"SUCCESS"}


def attend(query, key, value, mask=None):
    return pa.attention(query, key, value, mask, is_causal=True, penalty=pa.Huber(1.0), steps=2) * 2


@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_to_one_graph_for_every_length(training):
    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, tokens in enumerate((9, 21)):
        tensors = [x.requires_grad_(training) for x in random_qkv(queries=tokens, keys=tokens)]
        mask = torch.rand(2, 1, 1, tokens) > 0.2
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            found = compiled(*tensors, mask)
        expected = attend(*tensors, mask)
        assert torch.equal(found, expected)
        if training:
            torch.testing.assert_close(
                *(torch.autograd.grad(x.sum(), tensors) for x in (found, expected))
            )


@pytest.mark.integration
def test_inductor_reads_the_outputs_layout():
    torch.compiler.reset()
    tensors = random_qkv()
    torch.testing.assert_close(torch.compile(attend, fullgraph=True)(*tensors), attend(*tensors))


def test_aggregate_compiles_to_one_graph():
    weights, values = torch.rand(2, 5, 7), torch.randn(2, 7, 3)
    compiled = torch.compile(pa.aggregate, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(weights, values), pa.aggregate(weights, values))


class Attend(torch.nn.Module):
    def forward(self, query, key, value):
        return attend(query, key, value)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "capture",
    [
        lambda example: make_fx(Attend())(*example),
        lambda example: torch.jit.trace(Attend(), example),
        lambda example: torch.export.export(Attend(), example).module(),
    ],
    ids=["make_fx", "jit.trace", "export"],
)
def test_a_captured_graph_computes_afresh(capture):
    tensors = random_qkv(seed=1)
    torch.testing.assert_close(capture(random_qkv())(*tensors), attend(*tensors))


def test_a_replayed_graph_cannot_make_the_kernel_read_past_a_mask():
    graph = make_fx(attend)(*random_qkv(queries=8, keys=8), torch.zeros(1, 1, 8, 8))
    with pytest.raises(ValueError, match="does not broadcast"):
        graph(*random_qkv(queries=12, keys=12), torch.zeros(1, 1, 8, 8))


def test_an_exported_graph_runs_without_this_package():
    assert "proattention" not in str(torch.export.export(Attend(), random_qkv()).graph)


def test_function_transforms():
    query, key, value = random_qkv()
    torch.testing.assert_close(torch.vmap(attend)(query, key, value), attend(query, key, value))
    grad = torch.func.grad(lambda v: attend(query, key, v).sum())(value)
    value.requires_grad_()
    torch.testing.assert_close(grad, torch.autograd.grad(attend(query, key, value).sum(), value)[0])
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(value, torch.ones_like(value))
        tangent = torch.autograd.forward_ad.unpack_dual(attend(query, key, dual)).tangent
    torch.testing.assert_close(tangent, torch.full_like(tangent, 2))  # a shift moves it equally


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


def test_tiled_memory_is_linear_in_both_passes():
    def largest(tokens):
        tensors = random_qkv(1, 1, tokens, tokens, 4)
        call = make_call(*tensors, Settings(steps=1), keep=torch.ones(tokens, dtype=torch.bool))
        with LargestTensor() as watch:
            passes.backward(call, None, passes.forward(call, None), ["query", "key", "value"])
        return watch.size

    assert largest(2048) <= 2 * largest(1024) < 2048 * 2048
