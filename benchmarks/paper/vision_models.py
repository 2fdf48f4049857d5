"""CIFAR-10's images, and the vision transformer that every rival starts from."""

import csv
from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy

CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
SMALL, SMALL_SIDE, LARGE = "facebook/dinov2-small", 112, "google/vit-base-patch16-224"
HEAD_DECAY = 0.1
VIT_NAMES = {
    "norm1": "layernorm_before", "norm2": "layernorm_after", "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}  # fmt: skip


def images_of(job):
    """Rows to train on, and the lossless ones to test on. No image is in both."""
    if job.size == "tiny":
        pixels = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
        rows = [(image, CLASSES[index % 2]) for index, image in enumerate(pixels)]
        return rows[:10], rows[10:]
    table = np.loadtxt(job.file("cifar10/first100_lossless.csv"), np.uint8, delimiter=",")
    test = [(row[1:].reshape(32, 32, 3), CLASSES[row[0]]) for row in table]
    tested = table[:, 1:].astype(float)
    with job.file("cifar10/labels.csv").open(newline="") as lines:
        train = [
            (_read(job.data / "cifar10" / r["file"]), r["name"]) for r in csv.DictReader(lines)
        ]
    # The files may hold lossy copies of the test images. Those lie far nearer than any others.
    return [row for row in train if np.abs(tested - row[0].flatten()).mean(1).min() > 15], test


def _read(path):
    from PIL import Image

    with Image.open(path) as image:
        return np.array(image.convert("RGB"))


def backbone(job, rows):
    """Its title, and the folder of a model whose head is fitted to these rows."""
    title, make = job.pick(
        ("tiny", _tiny), (f"DINOv2-S at {SMALL_SIDE} pixels", _small), ("ViT-B/16", None)
    )
    source = job.shared("models/vit", make) if make else LARGE
    return title, job.shared("models/vit-with-head", partial(_fit_head, source, rows, job.device))


def _fit_head(source, rows, device, out):
    """Logistic regression on the frozen model. From a random head, few images teach too little."""
    from transformers import ViTForImageClassification, ViTImageProcessorPil

    torch.manual_seed(0)
    processor = ViTImageProcessorPil.from_pretrained(source)
    model = ViTForImageClassification.from_pretrained(
        source, id2label=dict(enumerate(CLASSES)), ignore_mismatched_sizes=True
    ).to(device)

    @torch.no_grad()
    def features_of(batch):
        pixels = processor([image for image, _ in batch], return_tensors="pt").pixel_values
        return model.vit(pixels.to(device)).last_hidden_state[:, 0]

    features = torch.cat([features_of(rows[at : at + 50]) for at in range(0, len(rows), 50)])
    targets = torch.tensor([CLASSES.index(name) for _, name in rows], device=device)
    head = model.classifier
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = cross_entropy(head(features), targets) + HEAD_DECAY * head.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    model.save_pretrained(out)
    processor.save_pretrained(out)


def _tiny(out):
    from transformers import ViTConfig, ViTModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    _save(ViTModel(ViTConfig(image_size=32, patch_size=8, num_hidden_layers=2, **sizes)), out)


def _small(out):
    """DINOv2's weights in a ViT, which token pooling needs. Its layer scales are folded in."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import ViTConfig, ViTModel

    old, new = load_file(hf_hub_download(SMALL, "model.safetensors")), {}
    for name, weight in old.items():
        layer = ".".join(name.split(".")[:3])
        for part, scale in (("attention.output.dense", 1), ("mlp.fc2", 2)):
            if part in name:
                weight = (weight.movedim(0, -1) * old[f"{layer}.layer_scale{scale}.lambda1"]).t()
        for theirs, ours in VIT_NAMES.items():
            name = name.replace(f".{theirs}.", f".{ours}.")
        if "layer_scale" not in name and "mask_token" not in name:
            new[name] = weight.contiguous()
    first, grid = new["embeddings.position_embeddings"].tensor_split([1], dim=1)
    grid = grid.mT.unflatten(2, (37, 37))
    grid = torch.nn.functional.interpolate(grid, SMALL_SIDE // 14, mode="bicubic")
    new["embeddings.position_embeddings"] = torch.cat([first, grid.flatten(2).mT], dim=1)
    config = ViTConfig(
        image_size=SMALL_SIDE, patch_size=14, hidden_size=384, num_attention_heads=6,
        intermediate_size=1536, layer_norm_eps=1e-6,
    )  # fmt: skip
    _save(
        ViTModel.from_pretrained(None, config=config, state_dict=new, add_pooling_layer=False), out
    )


def _save(model, out):
    from transformers import ViTImageProcessorPil

    side, mean, spread = model.config.image_size, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    model.save_pretrained(out)
    ViTImageProcessorPil(
        size={"height": side, "width": side}, image_mean=mean, image_std=spread, resample=3
    ).save_pretrained(out)
