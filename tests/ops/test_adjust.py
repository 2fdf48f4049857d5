"""Temperature, output gain and damping, on tensors."""

import math
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode

import proattention as pa
from proattention._ops.call import constants, make_call
from proattention._ops.functional import attention_with
from proattention._ops.serve import serve
from proattention._ops.sparse import tempered_edges
from proattention._settings import Settings
from tests.ops import float64
from tests.ops.parity import TOLERANCE, check_adjusted, random_case, random_qkv, relative_error

ADJUSTED = {"temperature": [2, 0.5, 1], "output_gain": [0, 1, 1.5], "damping": [1, -0.5, 0.3]}
PADDING = torch.arange(37) < torch.tensor([30, 37]).view(2, 1, 1, 1)
NEEDS = "damping needs non-causal self-attention"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("steps", [0, 2])
def test_every_back_end_meets_the_definition(backend, steps, dtype):
    check_adjusted(backend, steps, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_zero_steps_on_random_calls(dtype):
    settings, served = Settings(steps=0, temperature=2, output_gain=0.5), set()
    for seed in range(40):
        inputs = random_case(seed, dtype).inputs
        found, choice, _ = serve(make_call(settings=settings, **inputs), settings, None)
        expected = float64.attention(
            **inputs | {"query": inputs["query"] / 2}, penalty="l1", steps=0
        )
        assert relative_error(found, expected / 2) <= TOLERANCE[dtype]
        served.add(choice.backend)
    assert served == {"sdpa", "native"}


@pytest.mark.parametrize("training", [False, True])
def test_zero_steps_run_on_sdpa_and_an_empty_row_is_zero(training):
    tensors = [x.requires_grad_(training) for x in random_qkv()]
    bias = torch.zeros(37, 37).index_fill(0, torch.tensor(3), torch.finfo().min)
    output, choice = attention_with(Settings(steps=0, temperature=[1, 2, 3]), *tensors, bias)
    assert choice.backend == "sdpa"
    assert not output[:, :, 3].any()
    if training:
        assert all(x.isfinite().all() for x in torch.autograd.grad(output.sum(), tensors))


def test_neutral_values_add_no_operation():
    def operations(**given):
        pa.attention(*tensors, **given)
        with torch.profiler.profile() as profile:
            pa.attention(*tensors, **given)
        return [event.name for event in profile.events()]

    tensors = random_qkv()
    assert not Settings().adjustments.active
    assert operations(temperature=[1] * 3, output_gain=1, damping=[0] * 3) == operations()
    assert operations(temperature=2) == operations()


@pytest.mark.parametrize("steps", [0, 2])
def test_weights_alone_give_the_same(steps):
    query, key, value = tensors = [x.double().requires_grad_() for x in random_qkv()]
    weights = (query @ key.mT / 4).masked_fill(~PADDING, -math.inf).softmax(-1)
    found = pa.aggregate(weights / 2, value, steps=steps, **ADJUSTED) * 2
    expected = pa.attention(*tensors, PADDING, steps=steps, **ADJUSTED)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sin().sum(), tensors) for x in (found, expected))
    )


@pytest.mark.parametrize("temperature", [1e-3, 50.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_zeros_stay_and_tiny_weights_have_finite_gradients(dtype, temperature):
    least = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    weights = torch.tensor([[0, least, 0.5, 0.25], [0] * 4], dtype=dtype, requires_grad=True)
    dense = pa.aggregate(weights, torch.eye(4, dtype=dtype), steps=0, temperature=temperature)
    edges = tempered_edges(weights.view(8, 1, 1), temperature, torch.arange(8) // 4, 3).view(2, 4)
    torch.testing.assert_close(edges, dense)
    torch.testing.assert_close(dense.sum(-1), weights.sum(-1))
    assert not dense[weights == 0].any()
    for found in (dense, edges):
        assert torch.autograd.grad((found * torch.arange(4)).sum(), weights)[0].isfinite().all()


@pytest.mark.parametrize("hide", [None, -math.inf, torch.finfo().min, -1e4])
@pytest.mark.parametrize("rows", ["one", "all", "padded too"])
def test_damping_ignores_padding_and_the_batch(rows, hide):
    tensors = random_qkv()
    alone = pa.attention(*(x[:1, :, :30] for x in tensors), **ADJUSTED)
    tensors[0][0, :, 30:] = 1e4
    mask = PADDING if rows == "one" else PADDING & (PADDING.mT | (rows == "all"))
    mask = mask if hide is None else torch.where(mask, 0, hide)
    torch.testing.assert_close(pa.attention(*tensors, mask, **ADJUSTED)[:1, :, :30], alone)


def test_damping_refuses_all_but_full_self_attention():
    query, key, value = random_qkv()
    place = torch.arange(37)
    patterns = [
        place <= place[:, None],
        (place - place[:, None]).abs() < 9,
        place // 20 == place[:, None] // 20,
    ]
    for mask in patterns:
        with pytest.raises(ValueError, match=f"misses an unpadded key.*{NEEDS}"):
            pa.attention(query, key, value, mask, damping=1)
        with pytest.raises(ValueError, match=NEEDS):
            pa.aggregate(mask / 37, value, damping=1)
    with pytest.raises(ValueError, match=f"causal.*{NEEDS}"):
        pa.attention(query, key, value, is_causal=True, damping=1)
    with pytest.raises(ValueError, match=f"5 queries and 37 keys.*{NEEDS}"):
        pa.attention(query[:, :, :5], key, value, damping=1)


@pytest.mark.parametrize("steps", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_it_compiles_to_one_graph_that_still_refuses(steps):
    def attend(query, key, value, mask):
        return pa.attention(query, key, value, mask, steps=steps, **ADJUSTED)

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    tensors, mask = random_qkv(), PADDING.repeat(1, 1, 37, 1)
    torch.testing.assert_close(compiled(*tensors, mask), attend(*tensors, mask))
    with pytest.raises(RuntimeError, match=NEEDS):
        compiled(*tensors, mask.tril())


def test_numbers_are_sent_to_the_device_once_and_outlive_inference_mode():
    tensors, given = random_qkv(), {"temperature": [1.1, 1.2, 1.3], "backend": "reference"}
    with torch.inference_mode():
        pa.attention(*tensors, **given)
    with mock.patch.object(torch, "tensor", side_effect=AssertionError):
        pa.attention(tensors[0].requires_grad_(), *tensors[1:], **given).sum().backward()


def test_a_cuda_graph_gets_fills_and_a_tracer_leaves_nothing_behind():
    with FakeTensorMode():
        constants((7.0, 8.0), torch.empty(1))
        like = torch.empty(1, device="cuda")
        with (
            mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=True),
            mock.patch.object(torch, "tensor", side_effect=AssertionError),
        ):
            assert constants((7.0, 8.0), like).is_cuda
    assert constants((7.0, 8.0), torch.empty(1)).tolist() == [7, 8]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"temperature": 0}, "temperature must be above 0"),
        ({"temperature": [1, math.nan, 1]}, "temperature must be a finite number"),
        ({"output_gain": -0.1}, "output_gain must be from 0"),
        ({"damping": 1e40}, "damping must be from"),
        ({"damping": True}, "damping must be a finite number"),
        ({"temperature": [1, 1]}, "for 2 heads, but the attention has 3"),
        ({"temperature": [1, 2], "step_size": [1] * 3}, "disagree on the number of heads"),
    ],
)
def test_bad_values(given, message):
    with pytest.raises(ValueError, match=message):
        pa.attention(*random_qkv(), **given)
