"""Follow a softmax's output to the product that averages the values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Operations after which attention weights are still attention weights.
_SAME = frozenset({
    "dropout", "to", "type", "type_as", "float", "double", "half", "bfloat16", "contiguous",
    "clone", "detach", "nan_to_num",
})  # fmt: skip
_RESHAPES = frozenset({
    "view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze",
    "expand", "expand_as", "repeat", "repeat_interleave", "getitem",
})  # fmt: skip
_ARITHMETIC = frozenset({
    "mul", "rmul", "imul", "div", "truediv", "itruediv", "add", "radd", "iadd", "masked_fill",
    "where", "clamp", "tril",
})  # fmt: skip
_OTHERS = frozenset({"softmax", "permute", "t"})
_SWAPS = frozenset({"transpose", "swapaxes", "swapdims"})
PRODUCTS = frozenset({"matmul", "bmm", "mm", "baddbmm", "einsum"})
FUSED = frozenset({"scaled_dot_product_attention", "multi_head_attention_forward"})


def _spellings() -> dict[Any, str]:
    """Each function that matters here, by its plain name. The compiler cannot read `__name__`."""
    names = {getattr(Tensor, name).__get__: name for name in ("mT", "T")}
    for name in {*_SAME, *_RESHAPES, *_ARITHMETIC, *_SWAPS, *PRODUCTS, *FUSED, *_OTHERS}:
        for home in (torch, Tensor, torch.nn.functional, torch.special):
            for spelling in (name, f"{name}_", f"__{name}__"):
                if callable(function := getattr(home, spelling, None)):
                    names[function] = name
    return names


NAMES = _spellings()

Aggregate = Callable[[Tensor, Tensor], Tensor]


class Weights(NamedTuple):
    """A tensor that descends from softmax outputs."""

    tensor: Tensor
    keys: int  # the dimension that the softmax ran over, counted from the end
    sources: tuple[int, ...]  # which of the call's softmaxes
    scored: bool  # the softmax was over products of queries and keys
    altered: bool = False  # by arithmetic, which may have made it negative
    in_order: bool = True  # never transposed


def follow(
    name: str, args: Any, kwargs: Any, inputs: list[Weights], output: Tensor
) -> Weights | None:
    """What `output` is, given that the named function made it from these weights."""
    first = inputs[0]
    shape, keys = first.tensor.shape, first.keys
    if name in _ARITHMETIC:
        sources = tuple(source for each in inputs for source in each.sources)
        return first._replace(tensor=output, sources=sources, altered=True)
    if not args or args[0] is not first.tensor:
        return None  # as in `values.to(weights)`
    if name in _SAME:
        return first._replace(tensor=output)
    if name in _RESHAPES:
        if output.dim() < -keys:
            return None
        cropped = name == "getitem" and output.dim() == len(shape)
        kept = cropped or output.shape[keys:] == shape[keys:]
        return first._replace(tensor=output) if kept else None
    order = _new_order(name, (*args[1:], *kwargs.values()), len(shape))
    if order is None:
        return None
    moved = order.index(keys % len(shape)) - len(shape)
    return first._replace(tensor=output, keys=moved, in_order=False)


def _new_order(name: str, given: Any, rank: int) -> list[int] | None:
    order = list(range(rank))
    if name == "permute":
        return [dim % rank for dim in (given[0] if len(given) == 1 else given)]
    if name in _SWAPS:
        one, other = given
    elif name == "mT" or (name in ("T", "t") and rank == 2):
        one, other = -2, -1
    else:
        return None
    order[one], order[other] = order[other], order[one]
    return order


def matrix_product(
    weights: Weights, values: Tensor, on_left: bool, aggregate: Aggregate
) -> Tensor | None:
    """`weights @ values` or `values @ weights`, if that sums over the keys."""
    if weights.tensor.dim() < 2 or values.dim() < 2 or weights.keys != (-1 if on_left else -2):
        return None
    if on_left:
        return aggregate(weights.tensor, values)
    return aggregate(weights.tensor.mT, values.mT).mT.contiguous()


def einsum_product(
    equation: str, weights: Weights, values: Tensor, on_left: bool, aggregate: Aggregate
) -> Tensor | None:
    """An einsum of weights and values, if it sums over the keys and nothing else."""
    ranks = (weights.tensor.dim(), values.dim())
    labels = _labels(equation, ranks if on_left else ranks[::-1])
    if labels is None:
        return None
    of_weights, of_values = labels[:2] if on_left else labels[1::-1]
    result, key = labels[2], of_weights[weights.keys]
    if set(of_weights + of_values) - set(result) != {key} or key not in of_values:
        return None
    queries = [label for label in of_weights if label not in of_values]
    features = [label for label in of_values if label not in of_weights]
    if not features:
        return None
    query = queries[-1:]
    leading = [label for label in of_weights if label != key and label not in query]
    arranged = _arrange(values, of_values, [*leading, key, *features])
    sizes = arranged.shape[len(leading) + 1 :]
    output = aggregate(
        _arrange(weights.tensor, of_weights, [*leading, *(query or "_"), key]),
        arranged.reshape(*arranged.shape[: len(leading) + 1], math.prod(sizes)),
    )
    output = (output if query else output.squeeze(-2)).unflatten(-1, sizes)
    return _arrange(output, "".join([*leading, *query, *features]), list(result))


def _arrange(x: Tensor, have: str, want: list[str]) -> Tensor:
    """Put the dimensions in the wanted order, with a 1 for each that is absent."""
    x = x.permute([have.index(label) for label in want if label in have])
    for position, label in enumerate(want):
        x = x if label in have else torch.unsqueeze(x, position)
    return x


def _labels(equation: str, ranks: tuple[int, ...]) -> list[str] | None:
    """The labels of both operands and of the result, with digits for an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        return None
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(hidden)]
    labels = [
        term.replace("...", digits[len(digits) - count :])
        for term, count in zip((*terms, result), (*hidden, len(digits)), strict=True)
    ]
    return labels if all(len(set(term)) == len(term) for term in labels) else None
