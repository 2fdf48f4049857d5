"""The photos and the small ViT that patches are measured on, and two ways to hide a window."""

import csv
from contextlib import nullcontext

import numpy as np
import torch

from proattention._loading.models import open_image_classifier
from proattention._models.image import ImageClassifier
from proattention._models.preparation import prepare_for
from proattention._support.seeds import shuffled

from . import show

SOURCE, REPORTED = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 50
TOKENS, WINDOW = 14, 4  # along a side: of the image, and of a window for a 32-pixel patch
# The first row and column of tokens, of pairs of windows that hide the middle of a photo.
PAIRS = (
    ((4, 2), (4, 6)), ((6, 4), (6, 8)), ((2, 6), (6, 6)), ((4, 4), (8, 4)), ((4, 4), (4, 8)),
    ((6, 2), (6, 6)),
)  # fmt: skip
TIMM_NAMES = {
    "blocks.": "vit.layers.", "attn.proj": "attention.o_proj", "norm1": "layernorm_before",
    "norm2": "layernorm_after", "patch_embed.proj": "vit.embeddings.patch_embeddings.projection",
    "cls_token": "vit.embeddings.cls_token", "pos_embed": "vit.embeddings.position_embeddings",
    "head.": "classifier.", "norm.": "vit.layernorm.",
}  # fmt: skip


def photos_of(job):
    """Rows to report on, and rows to choose settings on."""
    if job.size == "tiny":
        pixels = np.random.default_rng(0).integers(256, size=(3, 224, 224, 3), dtype=np.uint8)
        rows = [(image, index % 2) for index, image in enumerate(pixels)]
        return rows[:1], rows[1:]
    with job.file("imagenet/labels.csv").open(newline="") as lines:
        rows = [(job.data / "imagenet" / r["file"], int(r["label"])) for r in csv.DictReader(lines)]
    rows = [rows[index] for index in shuffled(len(rows), 0)]
    return rows[:REPORTED], rows[REPORTED:]


def small_vit(job):
    """A folder with timm's weights in transformers' ViT, so that timm need not be installed."""

    def make(out):
        from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil

        width, layers, heads, classes = job.pick((4, 1, 1, 2), *[(384, 12, 6, 1000)] * 2)
        config = ViTConfig(
            hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers,
            num_attention_heads=heads, num_labels=classes, layer_norm_eps=1e-6,
        )  # fmt: skip
        torch.manual_seed(0)
        model = ViTForImageClassification(config)
        if job.size != "tiny":
            model.load_state_dict(dict(_timm_weights()))
        model.save_pretrained(out)
        ViTImageProcessorPil().save_pretrained(out)  # 224 pixels from -1 to 1, as timm's has

    return job.shared("models/vit-small", make)


def _timm_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    for name, weights in load_file(hf_hub_download(SOURCE, "model.safetensors")).items():
        ours = name
        for old, new in TIMM_NAMES.items():
            ours = ours.replace(old, new)
        if "attn.qkv" in ours:
            names = (ours.replace("attn.qkv", f"attention.{each}_proj") for each in "qkv")
            yield from zip(names, weights.chunk(3), strict=True)
        else:
            yield ours, weights


@torch.no_grad()
def measure_hiding(job):
    """A certificate needs every pair of windows, so these pairs give an upper bound on it."""
    model, processor = open_image_classifier(str(small_vit(job)), None)
    preparation = prepare_for(model, processor, None)
    classify = ImageClassifier(model.eval(), preparation.normalisation)
    hidden = torch.zeros(len(PAIRS), TOKENS, TOKENS, dtype=torch.bool)
    for mask, pair in zip(hidden, PAIRS, strict=True):
        for top, left in pair:
            mask[top : top + WINDOW, left : left + WINDOW] = True
    pixels = hidden.repeat_interleave(16, 1).repeat_interleave(16, 2)[:, None]
    kept = torch.nn.functional.pad(~hidden.flatten(1), (1, 0), value=True)

    def drop(module, inputs, tokens):
        return tokens[kept].view(len(tokens), -1, tokens.shape[2])

    right = {"grey": [], "drop": []}
    for source, label in photos_of(job)[1][: job.pick(2, 100, 250)]:
        views = preparation.pixels(source).where(~pixels, 0.5)
        for way, marks in right.items():
            embeddings = model.vit.embeddings
            with embeddings.register_forward_hook(drop) if way == "drop" else nullcontext():
                marks.append(classify(views).argmax(1) == label)
    return {
        "n": len(right["grey"]),
        "setup": {"weights": SOURCE, "products": "float32"},
        "every_pair": {way: show.marks(map(all, marks)) for way, marks in right.items()},
        "each_pair": {way: show.marks(torch.cat(marks)) for way, marks in right.items()},
    }
