"""Images that are already in Python: a pair of arrays, a list of pairs, or a data set."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._support.errors import InputError
from ..names import LABEL_COLUMNS, listing
from ..table import Row, Table, check_shape, clean

_IMAGE_KEYS = ("image", "img", "file", "path")
_LABEL_KEYS = LABEL_COLUMNS[0] + LABEL_COLUMNS[1]
_EXPECTED = "Give (images, labels), rows of (image, label), class folders or a CSV of files."


def holds_images(data: Any) -> bool:
    """Whether the first row has pixels in it. A generator is not looked at, as that uses it up."""
    if _is_pair_of_columns(data):
        return True
    try:
        first = None if isinstance(data, Mapping) else data[0]
    except (TypeError, LookupError, NotImplementedError):
        return False
    if isinstance(first, Mapping):
        first = list(first.values())
    return isinstance(first, tuple | list) and any(map(_is_image, first))


def _is_image(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    is_pillow = pillow is not None and isinstance(value, pillow.Image)
    return is_pillow or isinstance(value, os.PathLike) or getattr(value, "ndim", 0) in (2, 3)


def _is_pair_of_columns(data: Any) -> bool:
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    images = data[0]
    is_list = isinstance(images, tuple | list) and images and all(map(_is_image, images[:2]))
    return bool(is_list) or getattr(images, "ndim", 0) in (3, 4)


def read_objects(
    data: Any, image_key: str | None, label_key: str | None
) -> tuple[Table, Callable[[int], Any]]:
    """A table of each image's name and label, and a function from its row number to the image."""
    if _is_pair_of_columns(data):
        images, labels = data
        if not hasattr(labels, "__len__") or len(images) != len(labels):
            raise InputError(f"There must be one label for each of the {len(images):,} images.")
        return _table(labels, "images and labels", ()), lambda row: images[row - 1]
    if isinstance(data, Mapping) or not (isinstance(data, Iterable) or hasattr(data, "__len__")):
        raise InputError(f"Data of type {type(data).__name__!r} cannot be read. {_EXPECTED}")
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    rows: Any = data if is_indexed else list(data)
    if not len(rows):
        raise InputError("There are no rows of data.")
    check_shape(len(rows))
    image, label = _keys(rows[0], image_key, label_key)
    if features := getattr(rows, "features", None):  # a column is read without decoding images
        labels, classes = rows[label], getattr(features[label], "names", ())
    else:
        labels, classes = (rows[i][label] for i in range(len(rows))), getattr(rows, "classes", ())
    return _table(labels, type(data).__name__, classes), lambda row: rows[row - 1][image]


def _keys(first: Any, image_key: str | None, label_key: str | None) -> tuple[Any, Any]:
    if isinstance(first, tuple | list) and len(first) == 2:
        return 0, 1
    if not isinstance(first, Mapping):
        raise InputError(f"A row is a {type(first).__name__}. {_EXPECTED}")
    keys = []
    for role, given, usual in (("file", image_key, _IMAGE_KEYS), ("label", label_key, _LABEL_KEYS)):
        found = [key for key in ([given] if given else usual) if key in first]
        if not found:
            raise InputError(f"Choose with --{role}-column from {listing(map(str, first))}.")
        keys.append(found[0])
    return keys[0], keys[1]


def _table(labels: Iterable[Any], note: str, classes: Iterable[Any]) -> Table:
    rows = [Row(number, [f"#{number}", clean(label)]) for number, label in enumerate(labels, 1)]
    return Table(["file", "label"], rows, [note], class_names={"label": list(map(str, classes))})
