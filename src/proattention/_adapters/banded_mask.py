"""A Hugging Face mask held as a key mask and a band, so that long inputs need no N x N tensor."""

import functools
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from .._ops.call import is_recorded
from .._support import compat
from .._support.errors import InputError

CHOSEN_BY_NAME = "'proattention' cannot be chosen by name; call proattention.robustify(model)"

Band = tuple[int | None, int | None]  # the least and greatest key position minus query position

SHORTEST = 256  # with fewer queries, the dense mask is small and quicker to make

_METADATA = {
    Tensor.dim,
    Tensor.size,
    Tensor.is_floating_point,
    *(
        getattr(Tensor, name).__get__
        for name in ("shape", "ndim", "dtype", "device", "requires_grad", "is_cuda", "is_meta")
    ),
}


class BandedMask(Tensor):
    """Our attention reads the parts. To all other code it is the usual mask, built on first use."""

    keys: Tensor | None
    band: Band
    build: Callable[[], Tensor]
    built: Tensor | None

    def __new__(
        cls, like: Tensor, dtype: torch.dtype, band: Band, build: Callable[[], Tensor]
    ) -> Self:
        mask: Any = compat.make_wrapper_subclass(cls, like.shape, dtype=dtype, device=like.device)
        keys = like[:, :, :1]
        mask.keys = None if not is_recorded(keys) and keys.all() else keys.contiguous()
        mask.band, mask.build, mask.built = band, build, None
        return mask

    def dense(self) -> Tensor:
        if self.built is None:
            with torch.inference_mode(False):  # an inference tensor would not count its changes
                self.built = self.build()
        return self.built

    def parts(self, queries: int, keys: int) -> tuple[Tensor | None, int | None, int | None]:
        """A mask and the first and last diagonal, which together mean what this mask does."""
        edited = self.built is not None and compat.edit_count(self.built) > 0
        if edited or self.shape[2:] != (queries, keys):
            return self.dense(), None, None
        return self.keys, *self.band

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _METADATA:
            with compat.no_subclass_dispatch():
                return func(*args, **kwargs or {})
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = compat.tree_map_only(cls, cls.dense, (args, kwargs or {}))
        return func(*args, **kwargs)


def banded_mask(*, config: Any, **request: Any) -> Tensor | None:
    """The mask function for a `ConfigView`: the real config's mask, but light where possible."""
    from transformers import masking_utils

    if not hasattr(config, "_real"):
        raise InputError(CHOSEN_BY_NAME)
    implementation = compat.attention_name(config._real)
    usual = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS.get(implementation or "")
    if usual is None:
        return None
    band = None
    if not torch.compiler.is_compiling() and request.get("q_length", 0) >= SHORTEST:
        band = _band(request.get("mask_function"))
    # A static cache counts in a tensor. It will have moved on when the mask is built, so it is read
    # now, which a CUDA graph forbids.
    offsets = {name: request.get(name, 0) for name in ("q_offset", "kv_offset")}
    if any(isinstance(each, Tensor) and is_recorded(each) for each in offsets.values()):
        band = None
    if band is None or usual not in (masking_utils.sdpa_mask, masking_utils.eager_mask):
        return usual(config=config._real, **request)

    offsets = {name: int(each) for name, each in offsets.items()}
    request |= offsets
    is_eager = usual is masking_utils.eager_mask
    only_padding: dict[str, Any] = request | {"mask_function": _every_key, "use_vmap": False}
    if is_eager:
        only_padding["allow_is_causal_skip"] = False
    padding = masking_utils.sdpa_mask(**only_padding)  # expanded over the queries, not copied
    if padding is None:
        return None
    shift = offsets["q_offset"] - offsets["kv_offset"]
    first, last = (None if edge is None else edge + shift for edge in band)
    dtype = request.get("dtype", torch.float32) if is_eager else torch.bool
    build = functools.partial(usual, config=config._real, **request)
    return BandedMask(padding, dtype, (first, last), build)


def _every_key(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return key >= 0


def _band(predicate: Any) -> Band | None:
    """The band of a predicate made only of transformers' own causal and window rules."""
    from transformers import masking_utils as rules

    if predicate is rules.causal_mask_function:
        return None, 0
    if predicate is rules.bidirectional_mask_function:
        return None, None
    code, cells = getattr(predicate, "__code__", None), getattr(predicate, "__closure__", None)
    if cells is None or len(cells) != 1:
        return None
    held = cells[0].cell_contents
    if code is rules.sliding_window_overlay(1).__code__ and type(held) is int:
        return 1 - held, None
    if code is rules.sliding_window_bidirectional_overlay(1).__code__ and type(held) is int:
        return -held, held
    if code is not rules.and_masks().__code__:
        return None
    bands = [band for band in map(_band, held) if band is not None]
    if len(bands) < len(held):
        return None
    return (
        max((first for first, _ in bands if first is not None), default=None),
        min((last for _, last in bands if last is not None), default=None),
    )
