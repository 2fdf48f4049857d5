"""Every CPU back end against the float64 reference, on random calls."""

import pytest
import torch

from proattention._ops.tiled import tiles
from tests.ops.parity import TOLERANCE, check_gradients, check_output, random_case

DTYPES = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
GRADIENTS = pytest.mark.parametrize("gradient", ["exact", "detached", "plain"])


@pytest.fixture
def tiny_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "CPU_TILE_SCORES", 600)
    monkeypatch.setattr(tiles, "MIN_ROWS", 12)


@DTYPES
@pytest.mark.parametrize("backend", ["reference", "tiled"])
def test_output(backend, dtype):
    for seed in range(60):
        check_output(backend, random_case(seed, dtype))


@DTYPES
@GRADIENTS
@pytest.mark.parametrize("backend", ["reference", "tiled"])
def test_gradients(backend, gradient, dtype):
    for seed in range(100, 125):
        check_gradients(backend, random_case(seed, dtype), gradient)


@pytest.mark.usefixtures("tiny_tiles")
@GRADIENTS
def test_tile_boundaries_change_nothing(gradient):
    for seed in range(200, 230):
        case = random_case(seed, torch.float64)
        check_output("tiled", case)
        check_gradients("tiled", case, gradient)


@pytest.mark.usefixtures("native_build")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_native_output(dtype):
    for seed in range(200 if dtype == torch.float32 else 40):
        check_output("native", random_case(seed, dtype))


@pytest.mark.usefixtures("native_build")
def test_native_output_over_many_blocks():
    for seed in range(12):
        check_output("native", random_case(seed, torch.float32, (1, 4, 130, 197), (80, 128, 144)))


@pytest.mark.usefixtures("native_build")
@GRADIENTS
def test_native_gradients(gradient):
    for seed in range(300, 330):
        dtype = (torch.float16, torch.bfloat16, *[torch.float32] * 4)[seed % 6]
        check_gradients("native", random_case(seed, dtype), gradient)


@pytest.mark.integration
@pytest.mark.usefixtures("native_build")
def test_native_gradients_over_many_blocks():
    for seed in range(18):
        case = random_case(seed, torch.float32, (1, 4, 130, 197), (8, 24, 80))
        check_gradients("native", case, ("exact", "exact", "detached", "plain")[seed % 4])
