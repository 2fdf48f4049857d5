"""A small attention model whose answers are known: the class is an image's strongest colour."""

import torch
from PIL import Image
from torch import nn

import proattention as pa

COLOURS = ("red", "green", "blue")
SIDE = 8


class Colours(nn.Module):
    """An image that leads by `lead` in one channel falls at an L-inf budget of about `lead` / 2."""

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.attention = nn.MultiheadAttention(12, 2, batch_first=True)

    def forward(self, pixels):
        tokens = nn.functional.unfold(pixels, 2, stride=2).transpose(1, 2)
        mixed = self.attention(tokens, tokens, tokens, need_weights=False)[0]
        return 100 * pixels.mean((2, 3)) + 0.1 * mixed.mean(1)[:, :3]


def photos(count=6, leads=(4, 12, 40)):
    """Noisy grey images, whose true colour leads by each of `leads` levels in turn."""
    noise = torch.randint(-20, 21, (count, 1, SIDE, SIDE), generator=torch.manual_seed(0))
    pixels, labels = (120 + noise).repeat(1, 3, 1, 1), torch.arange(count) // len(leads) % 3
    pixels[range(count), labels] += torch.tensor(leads).repeat(count)[:count, None, None]
    return pixels / 255, labels


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * pixels).round().byte().permute(1, 2, 0).numpy()).save(path)


def write_folders(folder, count=9):
    for index, (pixels, label) in enumerate(zip(*photos(count), strict=True)):
        save(pixels, folder / COLOURS[label] / f"{index}.png")
    return folder


def evaluate(attacks="pgd", data=None, model=None, **options):
    usual = {"progress": False, "penalty": "mcp"}
    return pa.evaluate(model or Colours(), data or photos(), attacks, **usual | options)
