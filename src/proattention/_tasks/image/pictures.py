"""Previews for the page, kept for only the first few examples of each outcome."""

import base64
import io
from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from ..._data.images.pixels import to_pillow
from ..._reports.page.examples import PICTURED_PER_GROUP, outcome_of
from ..._reports.records import Attempt, ExampleRecord
from ..._support.files import Record

LONGEST_SIDE = 224
LOSSLESS_UP_TO = 96  # pixels along a side


class Gallery:
    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()

    def add_pictures(
        self, record: ExampleRecord, original: Tensor, found: Sequence[tuple[Attempt, Tensor]]
    ) -> None:
        outcome = outcome_of(record)
        self._counts[outcome] += 1
        if self._counts[outcome] > PICTURED_PER_GROUP:
            return
        record["picture"] = preview(original)
        for attempt, image in found:
            attempt["pictures"] = previews_of_attack(original, image)


def previews_of_attack(original: Tensor, image: Tensor) -> Record:
    change = image - original
    largest = max(float(change.abs().max()), 1e-6)
    return {
        "perturbation": preview(0.5 + change / (2 * largest)),
        "magnified": 1 / (2 * largest),
        "attacked": preview(image),
    }


def preview(pixels: Tensor) -> str:
    image, file = to_pillow(pixels.clamp(0, 1)), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    kind = "png" if max(image.size) <= LOSSLESS_UP_TO else "jpeg"
    image.save(file, kind, quality=85, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
