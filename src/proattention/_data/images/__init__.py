"""Labelled images, from class folders, a table of files, or Python objects."""

from .pixels import Unreadable, open_image
from .sources import Images, looks_like_images, match_image_labels, read_images

__all__ = [
    "Images",
    "Unreadable",
    "looks_like_images",
    "match_image_labels",
    "open_image",
    "read_images",
]
