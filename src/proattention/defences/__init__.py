"""Write a defence of your own. docs/extending.md has an example."""

from ._protocol import Certificate, Defence, NotCertified
from ._registry import register
from ._target import Target

__all__ = ["Certificate", "Defence", "NotCertified", "Target", "register"]
