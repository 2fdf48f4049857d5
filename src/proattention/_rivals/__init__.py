"""Other people's attention layers. docs/reference/baselines.md credits and describes them."""

from .attentions import ATTENTIONS
from .catalogue import NAMES, TOKEN_POOLING, forward, install, is_random, rival_of

__all__ = ["ATTENTIONS", "NAMES", "TOKEN_POOLING", "forward", "install", "is_random", "rival_of"]
