"""A test that takes `device` runs on simulated GPUs, and on the machine's own if it has one.

The simulated "mps" refuses nearly all that "cuda" does, and more, so the second run is a slow test.
"""

import os
from types import SimpleNamespace

import pytest

from proattention._ops import dispatch
from proattention._support.devices import choose_device
from tests.devices.simulated import REAL, simulated


@pytest.fixture(params=["mps", pytest.param("cuda", marks=pytest.mark.slow), REAL])
def device(request):
    if request.param == "real":
        yield choose_device(os.environ.get("PROATTENTION_TEST_DEVICE")).type
        return
    with simulated(request.param) as gpu:
        yield gpu.kind
    assert gpu.calls, "nothing ran on the device"


@pytest.fixture
def cuda():
    with simulated("cuda") as gpu:
        yield gpu


@pytest.fixture
def mps():
    with simulated("mps") as gpu:
        yield gpu


@pytest.fixture
def variants(cuda, monkeypatch):
    """The Triton kernels that calls would use. A graph can hold only those that ran before it."""
    pytest.importorskip("triton")
    from proattention._ops.triton.variant import features

    seen, attend = SimpleNamespace(warmed=set(), captured=set()), dispatch.attend

    def note(call, backend):
        (seen.captured if cuda.capturing else seen.warmed).add(features(call, "stream"))
        return attend(call, backend)

    monkeypatch.setattr(dispatch, "attend", note)
    return seen
