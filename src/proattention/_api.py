"""The names that `import proattention` gives."""

from ._adapters.layer import UndefendedWarning
from ._config import Config
from ._loading.saved import load, pipeline
from ._ops.functional import aggregate, attention
from ._penalties import L1, MCP, Huber, HuberMCP
from ._robustify import disabled, restore, robustify
from ._tasks.retrieval.answer import answer
from .defences import Defence
from .defences._certify import certify
from .defences._consensus.defence import Consensus
from .defences._isolate import Isolate
from .defences._repair.defence import Repair
from .defences._status import status
from .defences._windows.defence import Windows
from .evaluation import Report, evaluate
from .explanation import Explanation, explain
from .training import train
from .tuning import tune

__all__ = [
    "L1",
    "MCP",
    "Config",
    "Consensus",
    "Defence",
    "Explanation",
    "Huber",
    "HuberMCP",
    "Isolate",
    "Repair",
    "Report",
    "UndefendedWarning",
    "Windows",
    "aggregate",
    "answer",
    "attention",
    "certify",
    "disabled",
    "evaluate",
    "explain",
    "load",
    "pipeline",
    "restore",
    "robustify",
    "status",
    "train",
    "tune",
]
