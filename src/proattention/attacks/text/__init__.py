"""Attacks on text, built from edits, limits and a search."""

from ._limits import Limits
from ._recipe import Recipe
from ._resources import Resources
from ._words import Word

__all__ = ["Limits", "Recipe", "Resources", "Word"]
