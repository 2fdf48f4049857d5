"""The portable back end: PyTorch on any device, with memory linear in length both ways."""

import torch
from torch import Tensor

from ..call import Call, is_recorded
from ..custom_op import recomputing_op
from . import passes

_op = recomputing_op("tiled", passes.forward, passes.backward, ", Tensor? seed")


def refusal(call: Call) -> str | None:
    if call.dropout_p > 0 and is_recorded(call.query) and not torch.compiler.is_compiling():
        return "its dropout is seeded on the host, which a CUDA graph cannot replay"
    return None


def attend(call: Call) -> Tensor:
    # The backward pass redraws the dropped entries from this seed instead of storing them.
    seed = torch.randint(2**62, (), device="cpu") if call.dropout_p > 0 else None
    return _op(*call, seed)
