"""A variant that fails on a device is never used there, and the user is told once."""

import warnings
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import triton

from proattention._ops import dispatch
from proattention._ops.call import make_call
from proattention._ops.triton import arguments, ops, passes, selfcheck
from proattention._settings import Settings
from tests.ops.parity import run
from tests.ops.triton.cases import case, launches, on


@contextmanager
def first_use():
    """Forgets all verdicts, and collects the warnings."""
    with (
        mock.patch.multiple(selfcheck, _faults={}, _postponed=set(), _warned=set()),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "The triton back end")
        yield caught


def _call(device, queries=3, gradient=False, **options):
    inputs = on(device, case(queries, 20, **options).inputs)
    inputs["value"].requires_grad_(gradient)
    return make_call(settings=Settings("huber"), **inputs)


def _auto(call):
    """`auto`, which would not try these kernels on the CPU tensors of the interpreter."""
    with mock.patch.object(dispatch, "native", dispatch._kernels("triton")):
        return dispatch.attend(call, "auto")


def _failing(error):
    return mock.patch.object(passes, "launch", side_effect=error)


@pytest.mark.parametrize("queries", [1, 3])
def test_a_sound_variant_is_checked_once_and_leaves_no_trace(device, queries):
    call = _call(device, queries, keep=torch.ones(20, dtype=torch.bool))
    states = [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
    with first_use() as caught, torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        with launches() as first:
            dispatch.attend(call, "triton")
        with launches() as second:
            dispatch.attend(call, "triton")
    assert len(first) > len(second) == 1
    assert {variant for _, variant, _ in first} == {second[0][1]}
    assert not caught
    assert all(map(torch.equal, states, [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]))


def test_a_kernel_that_only_averages_is_caught(device):
    call, inputs = _call(device, dtype=torch.bfloat16), arguments.inputs
    with (
        first_use() as caught,
        mock.patch.object(passes, "inputs", lambda *given: inputs(*given)._replace(steps=0)),
    ):
        output, choice = _auto(call)
        assert _auto(call)[1] == choice
    assert choice.backend == "tiled"
    assert "short kernel failed its self-check (the output is off by" in choice.reason
    assert torch.equal(output, dispatch.attend(call, "tiled")[0])
    assert len(caught) == 1


@pytest.mark.integration
def test_a_wrong_gradient_is_caught(device):
    backward = passes.backward

    def spoiled(*given):
        grads = backward(*given)
        return grads | {"sinks": grads["sinks"] * 1.1}

    call = _call(device, gradient=True, sinks=torch.zeros(2))
    with first_use(), mock.patch.object(passes, "backward", spoiled):
        assert "the gradient of sinks is off by 0.1" in _auto(call)[1].reason


def test_errors_fall_back_with_one_warning_or_raise_by_name(device):
    with first_use() as caught:
        with _failing(triton.OutOfResources(200_000, 100_000, "shared memory")):
            assert "out of resource: shared memory" in _auto(_call(device))[1].reason
        with _failing(RuntimeError("Failed to find C compiler")):
            assert "C compiler" in _auto(_call(device, queries=1))[1].reason
        with pytest.raises(ValueError, match="cannot serve this call: its short kernel could not"):
            dispatch.attend(_call(device), "triton")
    assert len(caught) == 1
    assert "shared memory" in str(caught[0].message)


def test_running_out_of_memory_is_no_verdict(device):
    with first_use():
        with _failing(torch.OutOfMemoryError()), pytest.raises(torch.OutOfMemoryError):
            _auto(_call(device))
        assert not selfcheck._faults


def test_no_check_is_tried_during_graph_capture(device):
    with first_use() as caught, launches() as seen:
        with mock.patch.object(selfcheck, "is_capturing", return_value=True):
            assert "capture it again" in _auto(_call(device))[1].reason
        assert not selfcheck._faults
    assert len(caught) == 1
    assert not seen


def test_a_variant_that_only_a_capture_brings_serves_the_second_capture(device):
    masked = _call(device, keep=torch.ones(20, dtype=torch.bool))
    served = []
    with first_use():
        for _ in range(2):
            _auto(_call(device))
            with mock.patch.object(selfcheck, "is_capturing", return_value=True):
                served.append(_auto(masked)[1].backend == "tiled")
    assert served == [True, False]


def test_a_compiled_graph_falls_back_too(device):
    inputs = on(device, case(3, 20).inputs)
    with first_use() as caught, _failing(RuntimeError("broken")):
        compiled = torch.compile(_auto_choice, backend="eager", fullgraph=True)
        with mock.patch.object(dispatch, "native", dispatch._kernels("triton")):
            output, reason = compiled(_call(device))
    assert "broken" in reason
    assert torch.equal(output, run("tiled", inputs, penalty="huber"))
    assert len(caught) == 1


def _auto_choice(call):
    output, choice = dispatch.attend(call, "auto")
    return output, choice.reason


def test_the_ops_never_run_a_faulty_variant(device):
    """As when a stored graph is replayed in a process where nothing has been checked."""
    call = _call(device, gradient=True)
    expected = dispatch.attend(call, "tiled")[0]
    with first_use() as caught, _failing(RuntimeError("broken")):
        output = ops.training(*call, False)[0]
        grads = [torch.autograd.grad(x.sum(), call.value)[0] for x in (output, expected)]
        assert torch.equal(ops.inference(*call._replace(value=call.value.detach())), expected)
    assert torch.equal(output, expected)
    assert torch.equal(*grads)
    assert len(caught) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (torch.float32, 1),
        (torch.float32, 8),
        (torch.float16, 16),
        (torch.bfloat16, 16),
        (torch.bfloat16, 128),
    ],
    ids=str,
)
def test_sound_kernels_pass_with_room_to_spare(device, dtype, size):
    options = {"bias": torch.zeros(2, 3, 20), "sinks": torch.zeros(2), "first_diagonal": 0}
    with first_use(), mock.patch.dict(selfcheck._TOLERANCE):
        selfcheck._TOLERANCE[dtype] /= 2
        for queries, gradient in (1, False), (3, False), (3, True):
            dispatch.attend(_call(device, queries, gradient, dtype=dtype, size=size), "triton")
        dispatch.attend(_call(device, 3, True, dtype=dtype, size=size, **options), "triton")
