"""The fused CPU back end, for inference: a SIMD kernel in `csrc`, loaded through ctypes."""

from typing import Any

import torch
from torch import Tensor

from ..call import Call, recheck
from ..custom_op import CALL_SCHEMA, empty_output, is_observed
from . import library
from .launch import launch


def refusal(call: Call) -> str | None:
    if library.LOADED.fault is not None:
        return library.LOADED.fault
    if not call.query.is_cpu:
        return f"it runs on the CPU, and the tensors are on {call.query.device}"
    if call.query.dtype == torch.float64:
        return "it computes in float32, and the tensors are float64"
    if call.dropout_p > 0:
        return "it has no dropout"
    if call.needs_gradient:
        return "it has no backward pass (use torch.no_grad() for inference)"
    return None


def attend(call: Call) -> Tensor:
    return _forward(*call) if is_observed(call) else launch(call)


@torch.library.custom_op(
    "proattention::native", mutates_args=(), device_types="cpu", schema=f"({CALL_SCHEMA}) -> Tensor"
)
def _forward(*fields: Any) -> Tensor:
    return launch(recheck(Call(*fields)))


@_forward.register_fake
def _forward_shape(*fields: Any) -> Tensor:
    return empty_output(Call(*fields))
