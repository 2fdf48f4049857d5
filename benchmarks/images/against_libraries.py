"""Our PGD, APGD and Square beside foolbox's and AutoAttack's, on one small plain ViT.

python against_libraries.py CIFAR10_CLASS_FOLDERS results/libraries.json

Needs foolbox and pyautoattack. The model is trained here on the same images, as the attacks are
what is compared. An image counts as robust if the model is right on it and on the attack's result.
"""

import json
import sys
from functools import partial
from pathlib import Path

import foolbox
import numpy as np
import torch
from pyautoattack.autopgd_base import APGDAttack
from pyautoattack.square import SquareAttack
from transformers import ViTConfig, ViTForImageClassification

from proattention._data.images import open_image, read_images
from proattention._data.images.pixels import to_tensor
from proattention._reports.intervals import paired
from proattention._runs.task import Meter
from proattention._tasks.image.runner import Clock, ImageAttackRunner
from proattention.attacks.image._gradient import TRAVEL, apgd, pgd
from proattention.attacks.image._spaces import Ball
from proattention.attacks.image._square import square

BALLS = [Ball(2 / 255), Ball(4 / 255), Ball(0.25, "l2"), Ball(0.5, "l2")]
PGD_STEPS, APGD_STEPS, QUERIES = 10, 100, 300


class SmallViT(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 48, "intermediate_size": 96, "image_size": 32, "patch_size": 8}
        config = ViTConfig(num_hidden_layers=2, num_attention_heads=3, num_labels=10, **sizes)
        self.vit = ViTForImageClassification(config)

    def forward(self, pixels):
        return self.vit(4 * pixels - 2).logits


def load(folder):
    images = read_images(folder)
    examples = images.dataset.examples
    classes = sorted({example.label for example in examples})
    pixels = torch.stack([to_tensor(open_image(images.source(e), 3)) for e in examples])
    return pixels, torch.tensor([classes.index(example.label) for example in examples])


def train(pixels, labels):
    model = SmallViT()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(50):
        for rows in torch.randperm(len(labels)).split(50):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels[rows]), labels[rows]).backward()
            optimiser.step()
    return model.eval().requires_grad_(False)


def ours(search, model, pixels, labels, ball):
    runner = ImageAttackRunner(model, pixels, labels, ball, {}, Clock(Meter(), lambda: None))
    search(runner, ball, [np.random.default_rng(row) for row in range(len(labels))])
    return runner.best


def foolbox_pgd(model, pixels, labels, ball):
    kind = foolbox.attacks.L2PGD if ball.norm == "l2" else foolbox.attacks.LinfPGD
    attack = kind(rel_stepsize=TRAVEL / PGD_STEPS, steps=PGD_STEPS)
    return attack(foolbox.PyTorchModel(model, (0, 1)), pixels, labels, epsilons=ball.radius)[1]


def autoattack_part(kind, model, pixels, labels, ball, **effort):
    norm = "L2" if ball.norm == "l2" else "Linf"
    return kind(model, norm=norm, eps=ball.radius, seed=0, **effort).perturb(pixels, labels)


PAIRS = {
    "pgd": (partial(pgd, steps=PGD_STEPS), foolbox_pgd),
    "apgd": (
        partial(apgd, steps=APGD_STEPS),
        partial(autoattack_part, APGDAttack, n_iter=APGD_STEPS),
    ),
    "square": (
        partial(square, queries=QUERIES),
        partial(autoattack_part, SquareAttack, n_queries=QUERIES, resc_schedule=False),
    ),
}


def compare(name, model, pixels, labels, ball):
    search, reference = PAIRS[name]
    right = model(pixels).argmax(1) == labels
    own, theirs = (
        right
        & (model(ball.project(pixels, attack(model, pixels, labels, ball))).argmax(1) == labels)
        for attack in (partial(ours, search), reference)
    )
    n = len(labels)
    low, high = paired(int((own & ~theirs).sum()), int((theirs & ~own).sum()), n)
    row = {"attack": name, "norm": ball.norm, "epsilon": ball.radius, "n": n}
    row |= {"clean": int(right.sum()) / n, "ours": int(own.sum()) / n}
    row |= {"reference": int(theirs.sum()) / n, "low": low, "high": high}
    print(row, flush=True)
    return row


def main(folder, out):
    torch.manual_seed(0)
    pixels, labels = load(folder)
    model = train(pixels, labels)
    rows = [
        compare(name, model, pixels, labels, ball)
        for name in PAIRS
        for ball in (BALLS[1::2] if name == "square" else BALLS)
    ]
    Path(out).write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
