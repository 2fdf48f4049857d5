"""Cheaper queries for a search: quicker products, and none whose result the model never reads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from .._support import compat
from .precision import Forward, Product, is_stock, large_linears, products_in

# These classifiers read the first token alone. Once their last attention is over, no other token
# can reach it, and these layers remain.
_AS_IN_BERT = "encoder.layer", ("attention.output.dense", "intermediate.dense", "output.dense")
_FAMILIES = ("Bert", "Camembert", "DebertaV2", "Electra", "Roberta", "XLMRoberta")
AFTER_ATTENTION = dict.fromkeys(_FAMILIES, _AS_IN_BERT) | {
    "DistilBert": ("transformer.layer", ("attention.out_lin", "ffn.lin1", "ffn.lin2")),
    "MPNet": ("encoder.layer", ("attention.attn.o", "intermediate.dense", "output.dense")),
}


def shortcuts_for(
    model: nn.Module, precision: str, make: Callable[..., Product] = Product
) -> dict[nn.Module, Forward]:
    """Forwards to take the place of some layers' own. A small or a compiled model gets none."""
    if not large_linears(model) or any(map(compat.may_be_compiled, model.modules())):
        return {}
    found = products_in(precision, model, make)
    for linear in filter(is_stock, _after_attention(model)):
        found[linear] = partial(_first_token, found.get(linear, partial(nn.Linear.forward, linear)))
    return found


@contextmanager
def taking(shortcuts: dict[nn.Module, Forward]) -> Iterator[None]:
    try:
        for module, forward in shortcuts.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in shortcuts:
            vars(module).pop("forward", None)


def _after_attention(model: Any) -> list[nn.Linear]:
    """A subclass, or a class of the same name from elsewhere, may read other tokens."""
    family = type(model).__name__.removesuffix("ForSequenceClassification")
    is_known = family in AFTER_ATTENTION and type(model).__module__.startswith("transformers.")
    if not is_known or model.config.chunk_size_feed_forward:
        return []
    layers, names = AFTER_ATTENTION[family]
    return [model.base_model.get_submodule(layers)[-1].get_submodule(name) for name in names]


def _first_token(forward: Forward, hidden: Tensor) -> Tensor:
    return forward(hidden[:, :1])  # the residual sum spreads it over the other places
