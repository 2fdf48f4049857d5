"""What attacks and defences both name: the kinds of input, and the kinds of backward pass."""

from typing import Literal, get_args

TEXT, IMAGES, GRAPHS, CHAT = KINDS = "text", "images", "graphs", "chat"

Gradient = Literal["exact", "detached", "plain"]
GRADIENTS: tuple[Gradient, ...] = get_args(Gradient)
