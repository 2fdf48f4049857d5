"""Attacks. They propose inputs and are told scores; they never see the model or its defence."""

from ._protocol import Attack, Probe, Search
from ._registry import register

__all__ = ["Attack", "Probe", "Search", "register"]
