"""Before a variant first serves a device, it must match the reference there on a small call."""

import math
import threading
import warnings
from typing import Any

import torch
from torch import Tensor

from ..._penalties import L1, MCP, Huber, HuberMCP, Penalty
from ..._settings import Settings
from ..._support.devices import in_isolation
from .. import reference
from ..call import Call, make_call
from . import passes
from .arguments import is_capturing
from .variant import SHORT_KEYS, Variant

# Relative RMS error of an output: a few times what rounding gives.
_TOLERANCE = {torch.float32: 5e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
_GRADIENT_ALLOWANCE = 5
_LONGEST_TILE = 128
_DURING_CAPTURE = (
    "its first use with these options came during CUDA graph capture; run the call once more "
    "outside a capture, and then capture it again"
)

_faults: dict[Variant, str | None] = {}
# transformers builds masks during capture that it otherwise leaves out, so no warm-up meets these.
_postponed: set[Variant] = set()
_warned: set[torch.device] = set()
_lock = threading.Lock()


def fault(variant: Variant) -> str | None:
    """Why this variant must not be used, or None. The first to fail on a device draws a warning."""
    if _postponed and not is_capturing(variant.device):
        for each in [x for x in tuple(_postponed) if x.device == variant.device]:
            _postponed.discard(each)
            _verdict(each)
    return _faults[variant] if variant in _faults else _verdict(variant)


def _verdict(variant: Variant) -> str | None:
    if is_capturing(variant.device):  # reading a result back would ruin the capture
        _postponed.add(variant)
        warnings.warn(f"The triton back end cannot check itself: {_DURING_CAPTURE}.", stacklevel=2)
        return _DURING_CAPTURE
    with _lock:
        if variant not in _faults:
            _faults[variant] = in_isolation(lambda: _examine(variant))
        found = _faults[variant]
        if found is not None and variant.device not in _warned:
            _warned.add(variant.device)
            warnings.warn(
                f"The triton back end is not used for some calls on {variant.device}: {found}. "
                'With backend="auto" the slower tiled back end gives the same defence instead.',
                stacklevel=2,
            )
    return found


def _examine(variant: Variant) -> str | None:
    kernel = f"its {variant.kernel} kernel"
    for call in samples(variant):
        try:
            found = _results(call, variant)
        except torch.OutOfMemoryError:
            raise  # that says nothing about the kernel
        except Exception as error:  # compilers, drivers and launchers each raise their own
            cause = (str(error).strip().splitlines() or [""])[-1][:200]
            return f"{kernel} could not be built or run ({type(error).__name__}: {cause})"
        for name, expected in _expected(call, list(found)).items():
            difference = float((found[name].double() - expected).norm() / expected.norm())
            limit = _TOLERANCE[variant.dtype] * (1 if name == "output" else _GRADIENT_ALLOWANCE)
            if not difference <= max(limit, torch.finfo(found[name].dtype).eps):
                what = name if name == "output" else f"gradient of {name}"
                return f"{kernel} failed its self-check (the {what} is off by {difference:.2g})"
    return None


def _results(call: Call, variant: Variant) -> dict[str, Tensor]:
    moved: dict[str, Any] = {n: x.to(variant.device) for n, x in _tensors(call).items()}
    call = call._replace(**moved)
    saved = passes.empty_record(call) if variant.recorded else None
    results = {"output": passes.forward(call, variant, saved)}
    if saved is not None:
        results |= passes.backward(call, variant, saved, _direction(call).to(call.value))
    return {name: x.cpu() for name, x in results.items()}


def _expected(call: Call, names: list[str]) -> dict[str, Tensor]:
    """In float64 on the CPU, where no setting lowers the precision."""
    wide: dict[str, Any] = {n: x.double() for n, x in _tensors(call).items() if n != "keep"}
    leaves = {name: wide[name].requires_grad_() for name in names if name != "output"}
    output = reference.attend(call._replace(**wide))
    if leaves:
        output.backward(_direction(call).to(call.value).double())
    return {"output": output.detach()} | {name: x.grad for name, x in leaves.items()}


def _tensors(call: Call) -> dict[str, Tensor]:
    return {name: x for name, x in call._asdict().items() if isinstance(x, Tensor)}


def _direction(call: Call) -> Tensor:
    shape = (*call.query.shape[:3], call.value.shape[3])
    return torch.randn(shape, generator=torch.Generator().manual_seed(1), dtype=torch.float32)


def samples(variant: Variant) -> list[Call]:
    """Calls that reach whole, ragged and skipped tiles, and keys both split and not."""
    if variant.kernel == "decode":
        group = max(variant.decoded_heads - 1, min(variant.decoded_heads, 2))
        return [_sample(variant, group, 1, keys) for keys in (150, passes.SPLIT_FROM_KEYS + 9)]
    return [_sample(variant, 2, 70, SHORT_KEYS - 9 if variant.kernel == "short" else 400)]


def _sample(variant: Variant, group: int, queries: int, keys: int) -> Call:
    generator, heads = torch.Generator().manual_seed(0), 2 * group

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    def mask(pairs: bool) -> Tensor:
        return noise(1, heads, queries, keys) if pairs else noise(1, 1, 1, keys)

    # Every fifth value lies far to one side, so a kernel that only averaged could not pass.
    value = noise(1, 2, keys, variant.value_size) + 1
    value[:, :, ::5] += 6
    options: dict[str, Any] = {"softcap": 2.0 if variant.softcap else None}
    hole = torch.arange(keys) // _LONGEST_TILE == 1
    if variant.keep:
        shown = (torch.arange(keys) >= min(keys // 4, 70)) & ~hole
        options["keep"] = (mask(variant.keep_pairs) > -1) & shown
    if variant.bias_dtype is not None:
        bias = mask(variant.bias_pairs)
        options["bias"] = bias.masked_fill((bias < -1) | hole, -math.inf).to(variant.bias_dtype)
    if variant.sinks_dtype is not None:
        options["sinks"] = (noise(heads) + 3).to(variant.sinks_dtype)
    if variant.banded:
        options["last_diagonal"] = keys - queries
    if variant.windowed:
        options["first_diagonal"] = 5
    return make_call(
        noise(1, heads, queries, variant.key_size).to(variant.dtype),
        noise(1, 2, keys, variant.key_size).to(variant.dtype),
        (value / math.sqrt(variant.value_size)).to(variant.dtype),
        _settings(variant, heads),
        **options,
    )


def _settings(variant: Variant, heads: int) -> Settings:
    """Only penalties that are well conditioned on the sample, or sound kernels would fail."""
    penalties: list[Penalty] = [Huber(1.5)]
    if variant.value_size >= 8:  # in fewer dimensions, some value lies all but on the centre
        penalties.append(L1())
        if variant.precise or not variant.exact:
            penalties += [MCP(4), HuberMCP(1, 4)]
    return Settings(
        penalty=[penalties[head % len(penalties)] for head in range(heads)],
        steps=2,
        step_size=0.6 if variant.damped else 1.0,
        gradient="exact" if variant.exact else "detached",
    )
