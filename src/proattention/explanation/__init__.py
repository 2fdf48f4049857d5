"""What the defence does to one input and its attacked twin."""

from ._explain import explain
from ._result import Explanation

__all__ = ["Explanation", "explain"]
