"""Plug-in robust attention for pretrained transformers."""

from ._adapters.layer import UndefendedWarning
from ._config import Config
from ._loading import load
from ._ops.functional import aggregate, attention
from ._penalties import L1, MCP, Huber, HuberMCP
from ._robustify import disabled, restore, robustify
from ._status import status
from .evaluation import Report, evaluate
from .explanation import Explanation, explain
from .training import train
from .tuning import tune

__all__ = [
    "L1",
    "MCP",
    "Config",
    "Explanation",
    "Huber",
    "HuberMCP",
    "Report",
    "UndefendedWarning",
    "aggregate",
    "attention",
    "disabled",
    "evaluate",
    "explain",
    "load",
    "restore",
    "robustify",
    "status",
    "train",
    "tune",
]
