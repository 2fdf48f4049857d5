"""What the defence does to one input and its attacked version."""

from ._explain import explain
from ._result import Explanation

__all__ = ["Explanation", "explain"]
