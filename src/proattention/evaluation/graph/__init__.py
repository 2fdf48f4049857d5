"""Node classification as a study: one attacker changes the edges that all test nodes share."""

from ._study import open_study

__all__ = ["open_study"]
