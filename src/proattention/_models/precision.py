"""Quicker matrix products for linear layers whose weights do not change."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from .._support import compat
from .._support.devices import has_fast_bfloat16

Forward = Callable[[Tensor], Tensor]

FLOAT32, BFLOAT16, FLOAT16, INT8 = "float32", "bfloat16", "float16", "int8"
LEAST_WEIGHTS = 2**16  # a smaller product gains less than its call costs
_MOST_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, which an eighth bit could overflow
_MOST_INPUT, _ZERO = 127, 128


def precisions_on(device: torch.device) -> list[str]:
    """Those in which we multiply faster than torch does in float32, the best for a search first."""
    if device.type != "cpu":
        return [BFLOAT16 if has_fast_bfloat16(device) else FLOAT16]
    vectors = torch.backends.cpu.get_cpu_capability() if compat.HAS_ONEDNN else ""
    # On AMD's processors, torch's own float32 product leaves AVX-512 unused.
    has = {BFLOAT16: has_fast_bfloat16(device), INT8: True, FLOAT32: vectors == "AVX512"}
    return [name for name in has if has[name] and vectors.startswith("AVX")]


def is_stock(module: nn.Module) -> bool:
    """Whether it is a linear layer whose product is torch's own."""
    is_linear = type(module) is nn.Linear and "forward" not in vars(module)
    is_whole = is_linear and type(module.weight) is nn.Parameter
    return is_whole and module.weight.layout == torch.strided


def large_linears(model: nn.Module) -> list[nn.Linear]:
    """The last one gives the logits, and is left out."""
    linears = [module for module in model.modules() if type(module) is nn.Linear]
    return [x for x in linears[:-1] if is_stock(x) and x.weight.numel() >= LEAST_WEIGHTS]


class Product:
    """A linear layer's forward. It passes a gradient on to its input, and none to its weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None, precision: str) -> None:
        self.weight, self.bias, self.precision = weight, bias, precision

    def __call__(self, input: Tensor) -> Tensor:
        is_usual = type(input) is Tensor and input.dtype == torch.float32 and input.ndim > 1
        if not (is_usual and input.numel()) or torch.is_autocast_enabled(input.device.type):
            return nn.functional.linear(input, self.weight, self.bias)
        return _Multiply.apply(input, self) if input.requires_grad else self.forward(input)

    @cached_property
    def forward(self) -> Forward:
        bias = None if self.bias is None else self.bias.detach()
        return self._prepared(self.weight.detach(), bias)

    @cached_property
    def backward(self) -> Forward:
        return self._prepared(self.weight.detach().T, None)

    def _prepared(self, weight: Tensor, bias: Tensor | None) -> Forward:
        if self.precision not in precisions_on(weight.device):  # on a worker of another kind
            return partial(nn.functional.linear, weight=weight, bias=bias)
        return _PRODUCTS[self.precision](weight, bias)

    def __reduce__(self) -> tuple[Any, ...]:
        # Each worker lays the weights out for its own processor.
        return Product, (self.weight, self.bias, self.precision)


def products_in(
    precision: str, model: nn.Module, make: Callable[..., Product] = Product
) -> dict[nn.Module, Forward]:
    """A forward for each layer that gains by it."""
    linears = (each for each in large_linears(model) if each.weight.dtype == torch.float32)
    gaining = (each for each in linears if precision in precisions_on(each.weight.device))
    return {each: make(each.weight, each.bias, precision) for each in gaining}


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, product: Product) -> Tensor:
        ctx.product = product
        return product.forward(input).detach()  # as a view, it could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.product.backward(gradient), None


def _in_float32(weight: Tensor, bias: Tensor | None) -> Forward:
    if not weight.is_contiguous():  # oneDNN would copy it at each call
        return lambda input: nn.functional.linear(input, weight, bias)
    return lambda input: compat.onednn_linear(input, weight, bias, "none", [], "")


def _in_half(dtype: torch.dtype, weight: Tensor, bias: Tensor | None) -> Forward:
    weight, bias = weight.to(dtype).contiguous(), bias if bias is None else bias.to(dtype)
    if weight.device.type != "cpu":
        return lambda input: nn.functional.linear(input.to(dtype), weight, bias).float()
    packed = compat.pack_weight(weight, 1024)
    return lambda input: compat.onednn_linear(input.to(dtype), packed, bias, "none", [], "").float()


def _in_int8(weight: Tensor, bias: Tensor | None) -> Forward:
    """Each token has a scale of its own, so that no text is rounded by another one's range."""
    steps = _steps(weight, _MOST_WEIGHT)
    packed = compat.pack_int8((weight / steps).round_().to(torch.int8).contiguous(), None)
    scales, zeros = steps.flatten(), torch.zeros(len(weight), dtype=torch.int64)
    shift = torch.tensor(_ZERO + 0.5)

    def product(input: Tensor) -> Tensor:
        rows = input.reshape(-1, input.shape[-1])
        step = _steps(rows, _MOST_INPUT)
        rounded = torch.addcmul(shift, rows, 1 / step).to(torch.uint8).contiguous()
        found = compat.int8_linear(
            rounded, 1.0, _ZERO, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        found = found.mul_(step) if bias is None else torch.addcmul(bias, found, step, out=found)
        return found.view(*input.shape[:-1], len(weight))

    return product


def _steps(rows: Tensor, most: int) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_min_(1e-30).div_(most)


_PRODUCTS: dict[str, Callable[[Tensor, Tensor | None], Forward]] = {
    FLOAT32: _in_float32,
    BFLOAT16: partial(_in_half, torch.bfloat16),
    FLOAT16: partial(_in_half, torch.float16),
    INT8: _in_int8,
}
