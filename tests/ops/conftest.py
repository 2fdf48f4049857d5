import pytest

from proattention._ops.native import library


@pytest.fixture(params=sorted({*library.suitable_builds(), "portable"}))
def native_build(request, monkeypatch):
    """Each build of the CPU kernel that this processor can run."""
    kernel = library.load([request.param])
    if request.param == library.BFLOAT16_BUILD and "cannot run" in (kernel.fault or ""):
        pytest.skip(kernel.fault)
    assert kernel.fault is None
    monkeypatch.setattr(library, "LOADED", kernel)


@pytest.fixture(params=["reference", "tiled", "native"])
def backend(request):
    return request.param
