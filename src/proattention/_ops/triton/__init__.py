"""The fused back end for NVIDIA GPUs."""

from typing import Any

import torch
from torch import Tensor

from ..._settings import COEFFICIENTS_PER_HEAD
from ..call import Call
from ..custom_op import is_observed
from . import ops
from .card import card_of
from .kernels.weights import INTERPRETED
from .selfcheck import fault
from .variant import MAX_HEAD_SIZE, features, inference_kernels, variant_of

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_MIN_CAPABILITY = 80
_MIN_HALF_SIZE = 16


def refusal(call: Call) -> str | None:
    reason = _device_refusal(call.query.device) or _call_refusal(call)
    if reason:
        return reason
    dtype = _kernel_dtype(call)
    if call.needs_gradient:
        return _fault(*features(call, "training", _bias_gradient(call), dtype)) or None
    # A compiled graph serves every length, so each kernel that it may come to must pass.
    for kernel in inference_kernels(call, dtype, any_length=torch.compiler.is_compiling()):
        reason = reason or _fault(*features(call, kernel, dtype=dtype))
    return reason or None


def attend(call: Call) -> Tensor:
    given = call.query.dtype
    if _kernel_dtype(call) != given:
        query, key, value = call.query.float(), call.key.float(), call.value.float()
        return attend(call._replace(query=query, key=key, value=value)).to(given)
    if call.needs_gradient:
        return ops.training(*call, _bias_gradient(call))[0]
    return ops.inference(*call) if is_observed(call) else ops.infer(call)


def _kernel_dtype(call: Call) -> torch.dtype:
    """float32 where half precision would not do.

    That is for the exact gradient of weights that fall to a floor, as MCP's do, and for values of
    so few dimensions that many lie within rounding of the centre.
    """
    if call.value.shape[3] < _MIN_HALF_SIZE:
        return torch.float32
    if call.needs_gradient and call.gradient == "exact" and call.steps > 0:
        shifts = call.coefficients[1::COEFFICIENTS_PER_HEAD]
        return torch.float32 if max(shifts) > 0 else call.query.dtype
    return call.query.dtype


def _bias_gradient(call: Call) -> bool:
    return call.bias is not None and call.bias.requires_grad


def _call_refusal(call: Call) -> str | None:
    query, bias, sinks = call.query, call.bias, call.sinks
    if call.dropout_p > 0:
        return "it has no attention dropout"
    for x in (query, bias, sinks):
        if x is not None and x.dtype not in _DTYPES:
            return f"it takes float32, bfloat16 and float16, not {x.dtype}"
    if query.numel() == 0 or call.value.numel() == 0:
        return "the call is empty"
    if query.shape[3] > MAX_HEAD_SIZE or call.value.shape[3] > MAX_HEAD_SIZE:
        return f"it takes head sizes up to {MAX_HEAD_SIZE}"
    deterministic = torch.are_deterministic_algorithms_enabled()
    if deterministic and _bias_gradient(call) and call.needs_gradient:
        return "it sums a bias's gradient in no fixed order, and deterministic algorithms are on"
    return None


# torch.compile runs the next two for real while it traces. They give "" for no objection.


@torch.compiler.assume_constant_result
def _device_refusal(device: torch.device) -> str:
    if INTERPRETED:
        return ""
    if device.type != "cuda":
        return f"it needs tensors on an NVIDIA GPU, and these are on {device.type}"
    if torch.version.hip is not None:
        return "it is written for NVIDIA GPUs, not ROCm"
    capability = card_of(device).capability
    if capability < _MIN_CAPABILITY:
        return f"it needs compute capability 8.0 or more, and this GPU has {capability / 10}"
    return ""


@torch.compiler.assume_constant_result
def _fault(*features: Any) -> str:
    return fault(variant_of(*features)) or ""
