"""The portable back end: PyTorch on any device, with memory linear in length both ways."""

import torch
from torch import Tensor

from ..call import Call
from ..custom_op import recomputing_op
from . import passes

_op = recomputing_op("tiled", passes.forward, passes.backward, ", Tensor? seed")


def refusal(call: Call) -> str | None:
    return None


def attend(call: Call) -> Tensor:
    # The backward pass redraws the dropped entries from this seed instead of storing them.
    seed = torch.randint(2**62, (), device="cpu") if call.dropout_p > 0 else None
    return _op(*call, seed)
