"""The simulated GPUs refuse what real ones do, and the operator's detours on them are right."""

import pytest
import torch
from torch.nn.functional import interpolate

import proattention as pa
from proattention._models.image import scaled
from proattention._ops.native import library
from proattention.defences._views import rounding_of
from tests.devices.simulated import DeviceFault, simulated
from tests.ops.parity import random_qkv

ANY_GPU = {
    "mixed devices": lambda x: x + torch.ones(2, 2),
    "indices on the GPU": lambda x: torch.ones(2)[x.long()],
    "numpy": lambda x: x.numpy(),
    "the generator is the CPU's": lambda x: x.normal_(generator=torch.Generator()),
}
ONLY_MPS = {
    "no float64": lambda x: x.double(),
    "for cdist": lambda x: torch.cdist(x.requires_grad_(), x),
    "for interpolate": lambda x: interpolate(
        x.requires_grad_()[None, None], 3, mode="bilinear", antialias=True
    ),
}
ONLY_IN_CAPTURE = {
    "reads on the host": lambda x: bool(x.all()),
    "a copy to cpu": lambda x: x.cpu(),
    "a copy to cuda": lambda x: torch.tensor(0.0, device=x.device),
    "an index that needs the host": lambda x: x[x > 0],
}


@pytest.mark.parametrize("fault", ANY_GPU | ONLY_MPS)
def test_mps_refuses(fault, mps):
    with pytest.raises(DeviceFault, match=fault):
        (ANY_GPU | ONLY_MPS)[fault](torch.ones(2, 2, device="mps"))


@pytest.mark.parametrize("fault", ONLY_IN_CAPTURE)
def test_a_capture_refuses(fault, cuda):
    x = torch.ones(2, 2).cuda()
    ONLY_IN_CAPTURE[fault](x)
    with pytest.raises(DeviceFault, match=fault), cuda.capture():
        ONLY_IN_CAPTURE[fault](x)


def test_a_graphs_pool_refuses_a_tensor_that_stays(cuda, quick_collections):
    kept = []
    with pytest.raises(DeviceFault, match="stays"), cuda.pool():
        kept.append(torch.ones(2, device="cuda"))


def with_gradients(function, tensors, device):
    leaves = [x.detach().to(device).requires_grad_() for x in tensors]
    output = function(*leaves)
    return [x.cpu() for x in (output, *torch.autograd.grad(output.sin().sum(), leaves))]


@pytest.mark.parametrize("backend", ["reference", "tiled"])
@pytest.mark.parametrize("penalty", ["huber", lambda r: 1 / (1 + r)], ids=["huber", "own"])
def test_without_float64_the_operator_gives_the_same(backend, penalty):
    def attend(*tensors):  # the first row sees one key, at a distance of 0
        return pa.attention(*tensors, is_causal=True, penalty=penalty, backend=backend)

    expected = with_gradients(attend, tensors := random_qkv(), "cpu")
    with simulated("mps"):
        found = with_gradients(attend, tensors, "mps")
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_images_are_resized_on_mps_as_elsewhere(mps):
    pixels = [torch.rand(1, 3, 8, 8)]
    results = (with_gradients(lambda x: scaled(x, (3, 3)), pixels, x) for x in ("mps", "cpu"))
    torch.testing.assert_close(*results)


def test_certificates_allow_for_any_gpus_rounding(mps):
    model = torch.nn.Linear(2, 2)
    on_the_cpu = rounding_of(model)
    assert rounding_of(model.to("mps")) > on_the_cpu


def test_on_windows_no_compiler_is_advised(monkeypatch, tmp_path):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    assert "WSL" in library.load(["avx2"], tmp_path).fault
