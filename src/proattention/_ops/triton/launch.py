"""Compile each kernel once for a variant, and launch the binary directly.

`kernel[grid](...)` would inspect every argument on every call, and compile again whenever a length
or a stride became 1 or a multiple of 16. Here the variant alone decides the binary, so the one
that passed the self-check is the one that serves.
"""

from collections.abc import Iterator
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ..._support import compat
from .kernels.memory import Aligned, Strided
from .kernels.weights import INTERPRETED
from .tiles import tiles_for
from .variant import Variant

_POINTERS = {
    torch.bool: "*u8",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
}

_binaries: dict[tuple[str, Variant], tuple[Any, tuple[Any, ...]]] = {}


def launch(kernel: Any, variant: Variant, programs: int, *arguments: Any) -> None:
    """Run on the current stream of the variant's device."""
    if INTERPRETED:
        kernel[(programs,)](*arguments, *_constants(kernel, variant).values())
        return
    device = variant.device.index
    if device != compat.cuda_device():
        with torch.cuda.device(device):
            launch(kernel, variant, programs, *arguments)
        return
    key = kernel.__name__, variant
    if key not in _binaries:
        binary = build(kernel, variant, arguments)
        _binaries[key] = binary, tuple(_constants(kernel, variant).values())
    binary, constants = _binaries[key]
    stream = compat.cuda_stream(device)
    binary[programs, 1, 1](*arguments, *constants, stream=stream)


def build(kernel: Any, variant: Variant, arguments: tuple[Any, ...]) -> Any:
    """The binary, with as many loads in flight as the card's shared memory holds."""
    tiles, constants = tiles_for(kernel.__name__, variant), _constants(kernel, variant)
    card = variant.card
    signature = dict(zip(kernel.arg_names, map(_type_of, arguments), strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    hints = {path: [["tt.divisibility", by]] for path, by in _divisors(arguments, variant)}
    for stages in range(tiles.stages, 0, -1):
        binary = triton.compile(
            ASTSource(kernel, signature, constants, hints),
            target=GPUTarget("cuda", card.capability, 32),
            options={"num_warps": tiles.warps, "num_stages": stages, "maxnreg": tiles.registers},
        )
        if binary.metadata.shared <= card.shared_memory:
            return binary
    raise triton.OutOfResources(binary.metadata.shared, card.shared_memory, "shared memory")


def _constants(kernel: Any, variant: Variant) -> dict[str, Any]:
    tiles = tiles_for(kernel.__name__, variant)
    known = {"V": variant, "BM": tiles.queries, "BN": tiles.keys}
    return {name: known[name] for name in kernel.arg_names if name in known}


def _type_of(argument: Any) -> Any:
    if isinstance(argument, Strided):
        return Strided(_POINTERS[argument.data.dtype], *["i64"] * 3)  # type: ignore[arg-type]
    if isinstance(argument, tuple):
        return type(argument)(*map(_type_of, argument))
    if isinstance(argument, torch.Tensor):
        return _POINTERS[argument.dtype]
    return "fp32" if isinstance(argument, float) else "i32"


def _divisors(
    arguments: tuple[Any, ...], variant: Variant, path: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], int]]:
    """What the compiler may assume of addresses and strides, so that it can widen loads."""
    for position, argument in enumerate(arguments):
        here = (*path, position)
        if isinstance(argument, Aligned):
            yield (*here, 0), 16
            yield from (((*here, stride), variant.alignment) for stride in (1, 2, 3))
        elif isinstance(argument, tuple):
            yield from _divisors(argument, variant, here)
        elif isinstance(argument, torch.Tensor) and not path:
            yield here, 16  # a buffer fresh from the allocator
