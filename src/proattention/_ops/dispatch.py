"""Choose the back end for a call, and say why."""

import importlib.util
import warnings
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .._support import compat
from .._support.errors import InputError
from . import native, reference, tiled
from .call import Call
from .custom_op import is_jit_tracing, is_observed

_HAS_TRITON = importlib.util.find_spec("triton") is not None
_unimportable: dict[str, str] = {}  # remembered, since a failed import is slow each time


class Kernels(Protocol):
    """What the module of a back end provides."""

    def refusal(self, call: Call) -> str | None:
        """Why it cannot serve this call, or None if it can."""

    def attend(self, call: Call) -> Tensor:
        """The output, (batch, heads, queries, value size), in any memory layout."""


class Choice(NamedTuple):
    backend: str
    reason: str


def choose(call: Call, backend: str) -> Choice:
    """The back end that will serve this call. A named one that cannot raises."""
    if backend != "auto":
        refusal = _refusal(call, backend)
        if refusal is not None:
            raise InputError(f"the {backend} back end cannot serve this call: {refusal}")
        return Choice(backend, "asked for by name")
    standard = why_standard()
    if standard is not None:
        return Choice("reference", standard)
    fused = "triton" if call.query.is_cuda else "native"
    refusal = _refusal(call, fused)
    if refusal is None:
        return Choice(fused, "the fused kernel for this device")
    if reason := tiled.refusal(call):
        return Choice("reference", f"tiled cannot serve this call: {reason}")
    return Choice("tiled", f"{fused} cannot serve this call: {refusal}")


def attend(call: Call, backend: str) -> tuple[Tensor, Choice]:
    """Run a call; return its output and what served it."""
    choice = choose(call, backend)
    return _kernels(choice.backend).attend(call), choice


def why_dense_with_function(call: Call, backend: str) -> str | None:
    """Why `tiled` does not serve this call, whose penalty is a user's function, if it does not."""
    if backend in ("native", "triton"):
        raise InputError(
            f"the {backend} back end cannot run a penalty that is a function; choose auto, tiled "
            "or reference"
        )
    if backend == "reference":
        return "asked for by name"
    traced = "a traced graph holds a penalty function only in the dense form"
    return why_standard() or (traced if is_observed(call) else tiled.refusal(call))


def why_standard() -> str | None:
    """Why no fused operation may run just now, if that is so."""
    if compat.is_exporting() or is_jit_tracing():
        return "an exported graph must hold standard operations only"
    if torch.compiler.is_compiling():
        return None
    if compat.may_be_in_functorch() or compat.may_be_in_forward_ad():
        return "torch.func and forward-mode derivatives need standard operations"
    return None


def _refusal(call: Call, backend: str) -> str | None:
    if backend == "triton" and not _HAS_TRITON:
        return "Triton is not installed (pip install triton)"
    if backend in _unimportable:
        return _unimportable[backend]
    try:
        kernels = _kernels(backend)
    except (ImportError, AttributeError) as error:  # a damaged Triton, or one too old
        reason = _unimportable[backend] = f"it could not be imported ({error})"
        warnings.warn(
            f'The {backend} back end is not used: {reason}. With backend="auto" the slower tiled '
            "back end gives the same defence instead.",
            stacklevel=2,
        )
        return reason
    return kernels.refusal(call)


def _kernels(backend: str) -> Kernels:
    if backend == "native":
        return native
    if backend == "triton":
        from . import triton  # slow to import, and absent from CPU builds of torch

        return triton
    return tiled if backend == "tiled" else reference
