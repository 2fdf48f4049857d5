"""The fused CPU back end: a SIMD kernel in `csrc`, loaded through ctypes."""

import torch
from torch import Tensor

from ..call import Call
from ..custom_op import is_observed, recomputing_op
from . import launch, library

_op = recomputing_op("native", launch.forward, launch.backward)


def refusal(call: Call) -> str | None:
    if library.LOADED.fault is not None:
        return library.LOADED.fault
    if not call.query.is_cpu:
        return f"it runs on the CPU, and the tensors are on {call.query.device}"
    if call.query.dtype == torch.float64:
        return "it computes in float32, and the tensors are float64"
    if call.dropout_p > 0:
        return "it has no dropout"
    return None


def attend(call: Call) -> Tensor:
    return _op(*call) if call.needs_gradient or is_observed(call) else launch.forward(call)
