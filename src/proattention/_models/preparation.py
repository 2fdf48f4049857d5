"""A model's own preprocessing, cut in two: resizing before the attack, normalising inside it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data.images.pixels import import_pillow, open_image, to_pillow, to_tensor
from .._support.errors import InputError
from .._support.pretrained import open_preprocessor

PROBE_SIDE = 64


@dataclass(frozen=True)
class Normalisation:
    """Input channel i is `scale[i] * pixels[order[i]] + shift[i]`."""

    scale: Sequence[float]
    shift: Sequence[float]
    order: Sequence[int]

    def __call__(self, pixels: Tensor) -> Tensor:
        scale, shift = (pixels.new_tensor(x).view(-1, 1, 1) for x in (self.scale, self.shift))
        return pixels[:, list(self.order)] * scale + shift

    def undo(self, values: Tensor) -> Tensor:
        scale, shift = (values.new_tensor(x).view(-1, 1, 1) for x in (self.scale, self.shift))
        pixels = ((values - shift) / scale)[np.argsort(self.order).tolist()]
        return (255 * pixels).round().clamp(0, 255) / 255


@dataclass(frozen=True)
class Preparation:
    channels: int
    size: tuple[int, int] | None  # height and width; None takes images as they are
    resize: Callable[[Any], Tensor]  # from a Pillow image to pixels
    normalisation: Normalisation | None

    def pixels(self, source: Any) -> Tensor:
        image = open_image(source, self.channels)
        if not torch.is_tensor(image):
            return self.resize(image)
        return image if self.size in (None, image.shape[1:]) else self.resize(to_pillow(image))


def prepare_for(model: nn.Module, processor: Any, side: int | None) -> Preparation:
    config = getattr(model, "config", None)
    timm = getattr(model, "pretrained_cfg", None) or getattr(config, "pretrained_cfg", None)
    if processor is None and timm:
        return _as_timm(model, timm, side)
    if processor is None and not hasattr(model, "main_input_name"):
        return _sized(_channels(model), side, None)
    processor = open_preprocessor(processor or model.name_or_path or "", "processor")
    preparation = _as_processor(processor, _channels(model))
    if not (getattr(processor, "do_resize", True) or getattr(processor, "do_center_crop", None)):
        return _sized(preparation.channels, side, preparation.normalisation)
    if side is not None:
        raise InputError("this model's image processor sets the size; leave out --image-size")
    return preparation


def _sized(channels: int, side: int | None, normalisation: Normalisation | None) -> Preparation:
    if side is None:
        return Preparation(channels, None, to_tensor, normalisation)
    return Preparation(channels, (side, side), partial(_crop, size=(side, side)), normalisation)


def _channels(model: nn.Module) -> int:
    first = next((m for m in model.modules() if isinstance(m, nn.Conv2d)), None)
    return 1 if first is not None and first.in_channels == 1 else 3


def _as_timm(model: nn.Module, config: Mapping[str, Any], side: int | None) -> Preparation:
    channels = _channels(model)
    built_for = getattr(getattr(model, "patch_embed", None), "img_size", None)
    height, width = (side, side) if side else built_for or config["input_size"][1:]
    mean, deviation = (np.array(config[name], dtype=float) for name in ("mean", "std"))
    if len(mean) != channels:
        mean, deviation = (np.full(channels, values.mean()) for values in (mean, deviation))
    resize = partial(
        _crop,
        size=(height, width),
        share=config.get("crop_pct") or 1,
        squash=config.get("crop_mode") == "squash",
        interpolation=config.get("interpolation") or "bicubic",
    )
    scale, shift = (1 / deviation).tolist(), (-mean / deviation).tolist()
    return Preparation(
        channels, (height, width), resize, Normalisation(scale, shift, range(channels))
    )


def _crop(
    image: Any,
    size: tuple[int, int],
    share: float = 1,
    squash: bool = False,
    interpolation: str = "bicubic",
) -> Tensor:
    """Scale an image until `size` covers `share` of its shorter side, and cut out the middle."""
    height, width = (int(length / share) for length in size)
    if not squash:
        zoom = max(height / image.height, width / image.width)
        height, width = max(int(image.height * zoom), height), max(int(image.width * zoom), width)
    scaled = image.resize((width, height), import_pillow().Resampling[interpolation.upper()])
    top, left = round((height - size[0]) / 2), round((width - size[1]) / 2)
    return to_tensor(scaled.crop((left, top, left + size[1], top + size[0])))


def _as_processor(processor: Any, channels: int) -> Preparation:
    """Measure what the processor does to plain colours, since its settings go by many names."""

    def process(image: Any) -> Tensor:
        layout = {"input_data_format": "channels_last", "return_tensors": "pt"}
        grey = {"do_convert_rgb": False} if channels == 1 else {}
        array = np.atleast_3d(np.array(image))
        return processor([array], **layout, **grey)["pixel_values"][0].float()

    def plain(colour: Any) -> Tensor:
        return process(np.full((PROBE_SIDE, PROBE_SIDE, channels), colour, np.uint8))

    def middle(colour: Any) -> Tensor:
        values = plain(colour)
        return values[:, values.shape[1] // 2, values.shape[2] // 2]

    try:
        _, height, width = plain(0).shape
        shift = middle(0)
        gains = torch.stack([middle(255 * row) - shift for row in np.eye(channels)])
    except (ValueError, TypeError, LookupError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"the image processor cannot be used: {cause}") from error
    scale, order = gains.sum(0), gains.abs().argmax(0)
    normalisation = Normalisation(scale.tolist(), shift.tolist(), order.tolist())

    def resize(image: Any) -> Tensor:
        pixels = normalisation.undo(process(image))
        # Some processors keep an image's proportions, and a batch needs one size.
        top, left = (pixels.shape[1] - height) // 2, (pixels.shape[2] - width) // 2
        return pixels[:, top : top + height, left : left + width]

    return Preparation(channels, (height, width), resize, normalisation)
