"""Attacks that try to make a chat model break a rule."""

from ._endpoint import Endpoint
from ._gcg import GCG
from ._pair import PAIR
from ._replay import Replay

__all__ = ["GCG", "PAIR", "Endpoint", "Replay"]
