"""How an operator shows its attention to code that inspects it."""

from collections.abc import Callable

from torch import Tensor

# It is given the plain weights, the weights after damping and temperature, the values, and, on a
# graph, the node that each edge leads to.
Observer = Callable[[Tensor, Tensor, Tensor, Tensor | None], None]
