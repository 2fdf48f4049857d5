"""Rule-breaking: whether attacks can make a chat model do what it is told not to."""

from ._study import open_study

__all__ = ["open_study"]
