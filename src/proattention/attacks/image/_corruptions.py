"""Common corruptions, with the five severities of ImageNet-C (Hendrycks and Dietterich 2019)."""

import io
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, pad

from ..._support.errors import import_extra
from ._protocol import ImageVictim, Rng, Rngs, Space

SEVERITIES = 5
BLUR_SIDE = 224  # the blur's radii are for images of this size, and scale with the image


def _gaussian_noise(image: Tensor, deviation: float, rng: Rng) -> Tensor:
    return image + torch.from_numpy(rng.normal(0, deviation, image.shape))


def _shot_noise(image: Tensor, photons: float, rng: Rng) -> Tensor:
    return torch.from_numpy(rng.poisson(image.numpy() * photons) / photons)


def _impulse_noise(image: Tensor, share: float, rng: Rng) -> Tensor:
    draws = torch.from_numpy(rng.random(image.shape))
    return torch.where(draws < share, draws < share / 2, image)


def _blur(image: Tensor, deviation: float, rng: Rng) -> Tensor:
    deviation = max(deviation * min(image.shape[1:]) / BLUR_SIDE, 0.4)
    reach = math.ceil(3 * deviation)
    kernel = (-0.5 * (torch.arange(-reach, reach + 1) / deviation) ** 2).softmax(0)
    padded = pad(image[:, None], [reach] * 4, "replicate")
    return conv2d(conv2d(padded, kernel.view(1, 1, -1, 1)), kernel.view(1, 1, 1, -1))[:, 0]


def _contrast(image: Tensor, factor: float, rng: Rng) -> Tensor:
    return image.mean((1, 2), keepdim=True).lerp(image, factor)


def _brightness(image: Tensor, rise: float, rng: Rng) -> Tensor:
    value = image.amax(0)  # as in HSV
    return (value + rise).clamp(max=1) * torch.where(value > 0, image / value, 1)


def _pixelate(image: Tensor, scale: float, rng: Rng) -> Tensor:
    coarse = [max(int(length * scale), 1) for length in image.shape[1:]]
    small = interpolate(image[None], coarse, mode="area")
    return interpolate(small, image.shape[1:], mode="nearest-exact")[0]


def _jpeg(image: Tensor, quality: float, rng: Rng) -> Tensor:
    pillow = import_extra("PIL.Image", "images", "JPEG compression")
    file, pixels = io.BytesIO(), (255 * image).round().byte().permute(1, 2, 0).squeeze(2)
    pillow.fromarray(pixels.numpy()).save(file, "JPEG", quality=int(quality))
    return torch.from_numpy(np.atleast_3d(pillow.open(file)) / 255).permute(2, 0, 1)


CORRUPTIONS: dict[str, tuple[Callable[[Tensor, float, Rng], Tensor], tuple[float, ...]]] = {
    "Gaussian noise": (_gaussian_noise, (0.08, 0.12, 0.18, 0.26, 0.38)),
    "shot noise": (_shot_noise, (60, 25, 12, 5, 3)),
    "impulse noise": (_impulse_noise, (0.03, 0.06, 0.09, 0.17, 0.27)),
    "blur": (_blur, (1, 2, 3, 4, 6)),
    "contrast": (_contrast, (0.4, 0.3, 0.2, 0.1, 0.05)),
    "brightness": (_brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "pixelation": (_pixelate, (0.6, 0.5, 0.4, 0.3, 0.25)),
    "JPEG": (_jpeg, (25, 18, 15, 10, 7)),
}


def corruptions(victim: ImageVictim, space: Space, rngs: Rngs, *, severity: int) -> None:
    """Try each corruption once."""
    originals = victim.images.cpu()
    for name, (corrupt, strengths) in CORRUPTIONS.items():
        pairs = zip(originals, rngs, strict=True)
        images = torch.stack([corrupt(image, strengths[severity - 1], rng) for image, rng in pairs])
        victim.loss(images.to(victim.images).clamp(0, 1), name)
