import gc
import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that each take every core slow one another
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

# Ray runs its workers at a low priority, at which the other tests would starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        if mark.kwargs.get("only_nvidia", True):
            if not torch.cuda.is_available():
                pytest.skip("needs an NVIDIA GPU")
        elif not (torch.accelerator.is_available() or "PROATTENTION_TEST_DEVICE" in os.environ):
            pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    """Parallel workers inherit one, which would wrap the sentences that tests look for."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def quick_collections():
    """Hides the loaded libraries from `gc.collect`, which takes half a second to scan them."""
    gc.freeze()
    yield
    gc.unfreeze()
