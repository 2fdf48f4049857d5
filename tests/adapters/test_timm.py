"""timm and torchvision. They need an environment of their own, and are skipped without one."""

import pytest
import torch

import proattention as pa
from benchmarks.architectures.check import check
from proattention._adapters.probes import residual_scales
from tests.adapters.mechanisms import PER_HEAD
from tests.adapters.models import close, differs, output

timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")

SMALL = {"depth": 2}
MODELS = {
    "vit_tiny_patch16_224": SMALL,
    "deit_tiny_distilled_patch16_224": SMALL,
    "beit_base_patch16_224": SMALL | {"embed_dim": 96},
    "eva02_tiny_patch14_224": SMALL,
    "swin_tiny_patch4_window7_224": {"depths": (2, 1, 1, 1), "embed_dim": 24},
    "swinv2_tiny_window8_256": {"depths": (2, 1, 1, 1), "embed_dim": 24},
    "convit_tiny": {"depth": 3, "local_up_to_layer": 2},
    "levit_128s": {},
    "mobilevit_xxs": {},
    "pvt_v2_b0": {},
    "maxvit_pico_rw_256": {},
    "vit_base_patch16_siglip_224": SMALL | {"embed_dim": 96},
}


def checked(model, size=224):
    with torch.no_grad():
        for parameter in model.parameters():  # opens the gates that start closed
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return check(model.eval(), {"x": torch.randn(1, 3, size, size)})


@pytest.mark.parametrize("name", MODELS)
def test_timm(name):
    result = checked(timm.create_model(name, **MODELS[name]), 256 if "256" in name else 224)
    assert (result["outcome"], result["ran"]) == ("pass", result["layers"])


@pytest.mark.parametrize(
    ("name", "options"), [("xcit_nano_12_p16_224", SMALL), ("davit_tiny", {"depths": (1, 1, 1, 1)})]
)
def test_channel_attention_is_reported_and_left_plain(name, options):
    result = checked(timm.create_model(name, **options))
    assert (result["outcome"], result["note"]) == ("warns", "it attends over channels, not tokens")


def test_talking_heads_are_reported():
    assert checked(timm.create_model("cait_xxs24_224", **SMALL))["outcome"] == "warns"


def test_a_convolutional_network_is_refused():
    with pytest.raises(ValueError, match="no attention layer"):
        pa.robustify(timm.create_model("resnet10t"))


def test_torchvision():
    models = torchvision.models
    vit = models.VisionTransformer(32, 8, 2, 2, 16, 16)
    swin = models.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4])
    assert [checked(model, 32)["outcome"] for model in (vit, swin)] == ["pass", "pass"]


def test_temperature_gain_and_damping_agree_on_both_of_timms_routes():
    model = timm.create_model("vit_tiny_patch16_224", depth=2, img_size=32, num_heads=4).eval()
    pixels = torch.randn(2, 3, 32, 32)
    plain = output(model, pixels)
    fused = output(pa.robustify(model, "l1", **PER_HEAD), pixels)
    for block in model.blocks:
        block.attn.fused_attn = False
    close(output(model, pixels), fused)
    assert differs(fused, plain)
    assert [len(x) for x in residual_scales(model, lambda: model(pixels)).values()] == [4, 4]
