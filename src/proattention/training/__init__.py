"""Fine-tuning, plain or adversarial, with or without the defence in the loop."""

from ._result import Result
from ._train import train

__all__ = ["Result", "train"]
