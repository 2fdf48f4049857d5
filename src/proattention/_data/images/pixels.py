"""Open one image, as a viewer would show it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ..._support.errors import InputError, import_extra
from ..._support.files import MALFORMED
from .depth import FULL, AtDepth, bits_for, deep_colour, has_deep_colour

# Pillow knows more formats, some of which it reads by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
MOST_PIXELS = 120_000_000
MOST_ASPECT = 100  # scaling the shorter side of a thinner image would fill the memory


class Unreadable(Exception):
    """Why one image is left out."""


def import_pillow(module: str = "Image") -> ModuleType:
    return import_extra(f"PIL.{module}", "images", "Reading images")


def open_image(source: Any, channels: int) -> Any:
    """An upright grey or RGB Pillow image. An array comes back as a tensor from 0 to 1."""
    source, bits = source if isinstance(source, AtDepth) else (source, FULL)
    if isinstance(source, (torch.Tensor, np.ndarray)):
        return _from_array(source, channels, bits)
    with _opened(source) as image:
        if bits < FULL and (colours := _deep_colour(image, source)) is not None:
            image = _in_eight_bits(colours, 2**bits - 1)
        return _as_shown(image, channels, bits)


def bits_used(source: Any) -> int | None:
    """The depth that a 16-bit image's values need. It is None for any other image."""
    if isinstance(source, (torch.Tensor, np.ndarray)):
        return bits_for(int(np.asarray(source).max())) if _is_deep(source) else None
    with _opened(source) as image:
        values = np.asarray(image) if image.mode.startswith("I") else _deep_colour(image, source)
        return None if values is None else bits_for(int(values.max()))


def _is_deep(array: torch.Tensor | np.ndarray) -> bool:
    return str(array.dtype).endswith("uint16")


def _deep_colour(image: Any, source: Any) -> np.ndarray | None:
    if image is source or not has_deep_colour(image):
        return None
    return deep_colour(image, partial(_opened, source), import_pillow("ImageOps").exif_transpose)


@contextmanager
def _opened(source: Any) -> Iterator[Any]:
    """Inside, a failure to decode the image is `Unreadable` too."""
    pillow = import_pillow()
    if isinstance(source, pillow.Image):
        yield _of_usable_size(source)
        return
    if not isinstance(source, (str, os.PathLike)):
        raise Unreadable(f"{type(source).__name__} is not an image")
    if not os.path.isfile(source):  # noqa: PTH113 (Path's raises for an overlong name)
        raise Unreadable("no such file")
    pillow.init()
    formats = [name for name in _FORMATS if name in pillow.OPEN]
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about metadata, and sizes checked below
            pillow.open(Path(source), formats=formats) as image,
        ):
            yield _of_usable_size(image)
    except pillow.UnidentifiedImageError as error:
        raise Unreadable("not an image in a known format") from error
    except pillow.DecompressionBombError as error:
        raise Unreadable(f"over {MOST_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, EOFError, *MALFORMED) as error:
        raise Unreadable(getattr(error, "strerror", None) or "damaged or cut short") from error


def _of_usable_size(image: Any) -> Any:
    if image.width * image.height > MOST_PIXELS:
        raise Unreadable(f"over {MOST_PIXELS:,} pixels")
    if max(image.size) > MOST_ASPECT * min(image.size):
        raise Unreadable(f"over {MOST_ASPECT} times as long as it is wide")
    return image


def _in_eight_bits(values: np.ndarray, white: int) -> Any:
    if not 0 <= values.min() <= values.max() <= white:
        raise Unreadable(f"values outside 0 to {white}")
    return import_pillow().fromarray(np.round(values / white * 255).astype(np.uint8))


def _as_shown(image: Any, channels: int, bits: int) -> Any:
    pillow, image = import_pillow(), import_pillow("ImageOps").exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's conversion would clip these
        image = _in_eight_bits(np.asarray(image), 1 if image.mode == "F" else 2**bits - 1)
    if image.has_transparency_data:
        paper = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def _from_array(array: torch.Tensor | np.ndarray, channels: int, bits: int) -> torch.Tensor:
    image = array.detach().cpu() if torch.is_tensor(array) else torch.from_numpy(array.copy())
    image = image[None] if image.ndim == 2 else image
    if image.ndim == 3 and len(image) not in (1, 3):
        image = image.permute(2, 0, 1)
    if image.ndim != 3 or len(image) not in (1, channels):
        raise InputError(
            f"an image has the shape {tuple(array.shape)}; the model needs {channels} channel(s), "
            "first or last"
        )
    image = image.float() / {torch.uint8: 255, torch.uint16: 2**bits - 1}.get(image.dtype, 1)
    if not 0 <= image.min() <= image.max() <= 1:
        raise InputError(
            f"an image has values from {image.min():.3g} to {image.max():.3g}. Give pixels from 0 "
            "to 1, or as uint8 or uint16, and normalise inside the model: budgets are measured "
            "on pixels."
        )
    return image.expand(channels, -1, -1)


def to_tensor(image: Any) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255


def to_pillow(image: torch.Tensor) -> Any:
    pixels = (255 * image).round().byte().permute(1, 2, 0).squeeze(2)
    return import_pillow().fromarray(pixels.cpu().numpy())
