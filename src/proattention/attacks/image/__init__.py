"""Attacks on images. They see a function from pixels to logits, and never what is inside it."""

from ._protocol import ImageAttack as Attack

__all__ = ["Attack"]
