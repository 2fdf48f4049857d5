"""Which tiles the kernels visit: all that hold a visible key, and no others."""

import math
import random
from contextlib import ExitStack
from unittest import mock

import pytest
import torch

import proattention as pa
from proattention._ops.triton import launch, passes, variant
from proattention._ops.triton.kernels import stream
from proattention._ops.triton.tiles import Tiles
from tests.ops import float64
from tests.ops.parity import check_gradients, check_output, relative_error, run
from tests.ops.triton.cases import case, noise, on


def _random_ranges(pick):
    queries = pick.choice((1, pick.randint(2, 70), pick.randint(2, 70)))
    keys, heads = (pick.randint(1, 300), 3) if queries == 1 else (pick.randint(1, 100), 1)
    options = {}
    if pick.random() < 0.7:
        options["last_diagonal"] = pick.randint(-queries - 2, keys + 2)
    if pick.random() < 0.6:
        width = pick.randint(-3, keys + queries)
        options["first_diagonal"] = options.get("last_diagonal", keys) - width
    for name in ("keep", "bias"):
        if pick.random() < 0.5:
            seen = torch.zeros(1, pick.choice((1, heads)), pick.choice((1, queries)), keys).bool()
            start, stop = sorted(pick.choices(range(keys + 1), k=2))
            seen[:, :, pick.choice((0, seen.shape[2] // 2)) :, start:stop] = True
            for _ in range(pick.randint(0, 2)):  # holes, among the keys or the queries
                along = pick.choice((2, 3, 3))
                start, stop = sorted(pick.choices(range(seen.shape[along]), k=2))
                seen.narrow(along, start, stop - start).fill_(False)
            bias = noise(*seen.shape).masked_fill(~seen, -math.inf)
            options[name] = seen if name == "keep" else bias
    return case(queries, keys, heads=(heads, 1), settings={"steps": 1}, **options)


def _small_tiles(queries, keys):
    """So that the interpreter meets many tile boundaries in little time."""

    def tiles_for(kernel, chosen):
        return Tiles(chosen.decoded_heads if kernel == "decode_kernel" else queries, keys)

    patches = ExitStack()
    patches.enter_context(mock.patch.object(launch, "tiles_for", tiles_for))
    patches.enter_context(mock.patch.object(variant, "SHORT_KEYS", 0))
    patches.enter_context(
        mock.patch.multiple(passes, tiles_for=tiles_for, SPLIT_FROM_KEYS=8, KEYS_PER_SPLIT=8)
    )
    return patches


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)], ids=str
)
def test_random_bands_and_padding(device, seeds):
    for seed in seeds:
        pick = random.Random(seed)
        call, tile = _random_ranges(pick), pick.choice([(16, 16), (32, 16), (16, 32), (16, 64)])
        with _small_tiles(*tile) if device == "cpu" else ExitStack():
            check_output("triton", call, device)
            if seed % 4 == 0:
                check_gradients("triton", call, "exact", device)


@pytest.mark.parametrize(("first", "last"), [(-150, 0), (100, None)])
def test_wide_bands_have_whole_tiles_between_their_edges(device, first, last):
    options = {"first_diagonal": first, "last_diagonal": last, "settings": {"steps": 1}}
    check_output("triton", case(200, 270, heads=(1, 1), **options), device)


def test_a_band_far_wider_than_the_scores(device):
    call = case(5, 140)
    inputs = on(device, call.inputs) | {"first_diagonal": -(2**40), "last_diagonal": 2**40}
    found = run("triton", inputs, **call.settings)
    assert relative_error(found, float64.attention(**call.inputs, **call.settings)) < 1e-3


@pytest.mark.parametrize(
    ("queries", "keys", "first", "last"), [(1, 20, None, -5), (1, 20, 9, 2), (70, 3, None, -67)]
)
def test_a_mask_on_tiles_that_the_band_leaves_empty(device, queries, keys, first, last):
    band = {"first_diagonal": first, "last_diagonal": last}
    call = case(queries, keys, heads=(1, 1), keep=torch.arange(keys) != 1, **band)
    check_output("triton", call, device)
    check_gradients("triton", call, "detached", device)


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("hide", ["band", "keep", "pairs", "bias"])
def test_hidden_tiles_are_not_read(device, hide, queries):
    """A tile of NaN would spoil the result, even with no weight."""
    seen = ((torch.arange(400) >= 130) & (torch.arange(400) < 190))[None, None, None]
    options = {
        "band": {"first_diagonal": 130, "last_diagonal": 185},
        "keep": {"keep": seen},
        "pairs": {"keep": seen & (noise(1, 2, queries, 400) > 0)},
        "bias": {"bias": torch.where(seen, 0.0, -math.inf)},
    }
    call = case(queries, 400, **options[hide])
    expected = float64.attention(**call.inputs, **call.settings)
    call.inputs["value"][:, :, :128] = call.inputs["value"][:, :, 192:] = math.nan
    assert relative_error(run("triton", on(device, call.inputs), **call.settings), expected) < 1e-3


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("hide", ["keep", "pairs", "bias"])
def test_hidden_tiles_between_visible_ones_are_not_read(device, hide, queries):
    """In either pass, as for a window with a few first tokens that stay in view."""
    position = torch.arange(660)[None, None, None]
    hole = ((position >= 128) & (position < 256)) | ((position >= 384) & (position < 640))
    options = {
        "keep": {"keep": ~hole},
        "pairs": {"keep": ~hole & (noise(1, 1, queries, 660) > 0)},
        "bias": {"bias": torch.where(hole, -math.inf, 0.0)},
    }
    call = case(queries, 660, heads=(1, 1), settings={"steps": 1}, **options[hide])
    query = call.inputs["query"].double().requires_grad_()
    expected = float64.attention(**call.inputs | {"query": query}, **call.settings)
    expected.sum().backward()
    call.inputs["value"][:, :, hole.flatten()] = math.nan
    inputs = on(device, call.inputs)
    assert relative_error(run("triton", inputs, **call.settings), expected) < 1e-3
    inputs["query"].requires_grad_(), inputs["value"].requires_grad_()
    run("triton", inputs, **call.settings).sum().backward()
    assert relative_error(inputs["query"].grad, query.grad) < 1e-2
    assert inputs["value"].grad[:, :, ~hole.flatten()].isfinite().all()


def test_hidden_queries_between_visible_ones_add_nothing_to_the_keys(device):
    position = torch.arange(200)[:, None]
    keep = ((position < 64) | (position >= 192)).expand(200, 20)
    call = case(200, 20, heads=(1, 1), settings={"steps": 1}, keep=keep)
    check_gradients("triton", call, "exact", device)
    inputs = on(device, call.inputs)
    inputs["query"][:, :, 64:192] = math.nan
    inputs["key"].requires_grad_()
    run("triton", inputs, **call.settings).sum().backward()
    assert inputs["key"].grad.isfinite().all()


@pytest.mark.parametrize("queries", [1, 3])
def test_holes_in_a_range_whose_blocks_hold_several_tiles(device, queries):
    position = torch.arange(1100)
    keep = (position % 400 < 37) | (position == 1099)
    call = case(queries, 1100, heads=(1, 1), settings={"steps": 1}, keep=keep, first_diagonal=21)
    with _small_tiles(16, 16) if device == "cpu" else ExitStack():
        check_output("triton", call, device)
        check_gradients("triton", call, "exact", device)


def _steps_taken(device, call):
    """Checks the output, and counts the tiles' steps where the interpreter can."""
    expected, taken, stepped = float64.attention(**call.inputs, **call.settings), [], stream.stepped
    counting = mock.patch.object(stream, "stepped", lambda *x: taken.append(1) or stepped(*x))
    with counting if device == "cpu" else ExitStack():
        found = run("triton", on(device, call.inputs), **call.settings)
    assert relative_error(found, expected) < (2e-3 if found.dtype == torch.float16 else 1e-5)
    return len(taken) if device == "cpu" else mock.ANY


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("outlier", "steps"), [(None, 0), (0, 2), (256, 2), (299, 2)])
def test_steps_are_left_out_only_if_no_value_can_be_far(device, dtype, outlier, steps):
    call = case(3, 300, dtype, heads=(1, 1), settings={"penalty": pa.Huber(6)})
    if outlier is not None:
        call.inputs["value"][:, :, outlier] = 30
    assert _steps_taken(device, call) == steps


def test_a_value_is_far_when_it_lies_opposite_the_centre(device):
    """Each is within the threshold of the origin, which alone proves nothing."""
    call = case(3, 140, torch.float32, heads=(1, 1), settings={"penalty": pa.Huber(6)})
    call.inputs["value"][:] = 1
    call.inputs["value"][:, :, ::20] = -1
    assert _steps_taken(device, call) == 2


def test_an_outlier_costs_steps_only_in_the_tiles_that_can_see_it(device):
    call = case(140, 140, heads=(1, 1), settings={"penalty": pa.Huber(12)}, last_diagonal=0)
    call.inputs["value"][:, :, 139] = 30
    assert _steps_taken(device, call) == 2
