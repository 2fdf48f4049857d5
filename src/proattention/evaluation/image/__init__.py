"""Image classification as a study."""

from ._study import open_study

__all__ = ["open_study"]
