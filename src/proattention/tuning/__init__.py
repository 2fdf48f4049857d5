"""Fit the defence's settings to a model and its data."""

from ._outcome import TunedConfig, TunedRepair
from ._tune import tune

__all__ = ["TunedConfig", "TunedRepair", "tune"]
