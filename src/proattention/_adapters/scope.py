"""Intercept the torch calls of one attention module, for the length of one forward call."""

from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._ops.dispatch import Choice
from .._ops.functional import aggregate_with, attention_with
from .._ops.observer import Observer
from .._support import compat
from .._support.errors import InputError
from .layer import Layer
from .threads import own_frames
from .weights import NAMES, PRODUCTS, Weights, einsum_product, follow, matrix_product

_DENSE = Choice("reference", "the layer's own code makes the dense attention weights")


def _without_dispatch(function: Any) -> Any:
    """A copy of a torch function that runs its own body under a mode, which then sees inside.

    `torch.overrides.redispatch_function` does this, but older torch lacks it.
    """
    scope = function.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


_multi_head_attention = _without_dispatch(functional.multi_head_attention_forward)


class Traits(NamedTuple):
    """What is known of a module before it runs."""

    declared: bool  # its names speak of attention or queries
    routes: bool  # it holds experts, so a softmax without scores may be a choice among them
    batch_major: bool  # where it merges batch and heads, it is known to put the batch first
    heads: int = 1  # as it states them, if it does
    traced: bool = False  # its own code is a graph of torch.fx


class Scope(TorchFunctionMode):
    """Replaces SDPA, and the product of a softmax's output with values."""

    def __init__(self, layer: Layer, traits: Traits, inputs: tuple[Any, ...]) -> None:
        super().__init__()
        self.layer, self.settings, self.traits = layer, layer.settings_at(), traits
        self.inputs = inputs
        self.pauses = 0  # attention layers inside this one that are running now
        self.delegated = False
        self.scored = False  # two activations were multiplied, as queries and keys are
        self.score_sizes: list[int] = []  # of all such products; `scored` ends with the attention
        self.tracked: list[Weights] = []
        self.unused: list[int] = []  # softmaxes that no robust product has read
        self.cropped: list[int] = []  # softmaxes of which a product has read only some keys
        self.scores: dict[int, Tensor] = {}  # what each softmax read, if damping will need it
        self.reweighted: list[tuple[tuple[int, ...], Tensor]] = []
        self.choice: Choice | None = None
        self.miss: str | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.unflatten:
            func = torch.unflatten  # the compiler cannot trace the method from inside a mode
        if self.pauses:
            return func(*args, **kwargs)
        name = NAMES.get(func, "")
        if name and not self.traits.traced and _in_compiled_graph():
            return func(*args, **kwargs)
        if name == "scaled_dot_product_attention":
            return self._fused(func, *args, **kwargs)
        if name == "multi_head_attention_forward":
            return self._multi_head(*args, **kwargs)
        if name in PRODUCTS:
            return self._product(func, name, args, kwargs)
        output = func(*args, **kwargs)
        if name == "softmax":
            scores = args[0] if args else kwargs["input"]
            self._start(scores, output, args[1] if len(args) > 1 else kwargs.get("dim"))
        elif self.tracked and isinstance(output, Tensor):
            inputs = [found for found in map(self._find, args) if found is not None]
            followed = follow(name, args, kwargs, inputs, output) if inputs else None
            if followed is not None:
                self.tracked.append(followed)
            elif inputs and output is inputs[0].tensor:  # changed in place, in an unknown way
                self.tracked.append(inputs[0]._replace(altered=True))
        return output

    def report(self, output: Any) -> None:
        """Record how the call went. Attention that stayed plain is never passed over."""
        miss = self.miss
        if miss is None and self.unused:
            miss = "the output of its softmax reaches no product with values that can be replaced"
        skipped = isinstance(output, Tensor) and any(output is given for given in self.inputs)
        if miss is None and self.choice is None and not self.delegated and not skipped:
            miss = "it ran neither SDPA nor a softmax over query-key products"
        self.layer.note_run(self.choice)
        if miss is not None:
            self.layer.report_miss(miss)

    def with_reweighted(self, output: Any) -> Any:
        """The module's output, with the reweighted attention wherever it holds the plain one."""
        if type(output) in (tuple, list):
            return type(output)([self.with_reweighted(each) for each in output])
        found = self._find(output)
        if found is not None and found.in_order:
            for sources, weights in self.reweighted:
                if sources == found.sources and weights.numel() == output.numel():
                    return weights.reshape(output.shape).to(output.dtype)
        return output

    def _find(self, value: Any) -> Weights | None:
        if isinstance(value, Tensor):
            for weights in reversed(self.tracked):
                if weights.tensor is value:
                    return weights
        return None

    def _start(self, scores: Tensor, output: Tensor, dim: int | None) -> None:
        scored = self.scored or output.numel() in self.score_sizes
        if dim is not None and (scored or self.traits.declared):  # others choose experts or classes
            source = len(self.tracked)
            keys = dim % output.dim() - output.dim()
            self.tracked.append(Weights(output, keys, (source,), scored))
            if self.settings.adjustments.damping is not None and keys == -1:
                self.scores[source] = scores
            if scored or not self.traits.routes:
                self.unused.append(source)

    def _fused(
        self, sdpa: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        if self._is_over_channels(query.shape[-2], value):
            return sdpa(query, key, value, *args, **kwargs)
        observe = self._observer(query.dim() > 3)
        output, self.choice = attention_with(
            self.settings, query, key, value, *args, **kwargs, observe=observe
        )
        # Callers `view` the output, so it needs SDPA's layout, which follows the query's.
        return output.contiguous() if query.is_contiguous() else output

    def _multi_head(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        average = kwargs.get("average_attn_weights", True)
        with self:
            output, weights = _multi_head_attention(
                *args, **kwargs | {"average_attn_weights": False}
            )
        weights = self.with_reweighted(weights)
        return output, weights.mean(-3) if weights is not None and average else weights

    def _product(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        operands = args[1:] if name in ("einsum", "baddbmm") else args
        if name == "einsum" and len(operands) == 1 and not isinstance(operands[0], Tensor):
            operands = operands[0]
        operands = [x for x in (*operands, *kwargs.values()) if isinstance(x, Tensor)]
        if any(self._find(x) is not None for x in operands):
            simple = len(operands) == 2 and name != "baddbmm" and kwargs.get("out") is None
            replaced = self._robust_product(name, args, operands) if simple else None
            return func(*args, **kwargs) if replaced is None else replaced
        output = func(*args, **kwargs)
        if not any(isinstance(x, nn.Parameter) for x in operands):
            self.scored = True
            self.score_sizes.append(output.numel())
        return output

    def _robust_product(self, name: str, args: Any, operands: list[Tensor]) -> Tensor | None:
        found = [self._find(x) for x in operands]
        on_left = found[0] is not None
        weights, values = found[0] or found[1], operands[1 if on_left else 0]
        assert weights is not None
        if isinstance(values, nn.Parameter) or self._is_negative(weights):
            return None

        def aggregate(dense: Tensor, values: Tensor) -> Tensor:
            return self._aggregate(dense, values, weights)

        if name == "einsum":
            return einsum_product(args[0], weights, values, on_left, aggregate)
        return matrix_product(weights, values, on_left, aggregate)

    def _aggregate(self, dense: Tensor, values: Tensor, origin: Weights) -> Tensor:
        # After the attention, one row of weights that no scores made is a token's mix of experts.
        one_row = self.choice is not None and dense.shape[-2] == 1
        is_router = self.traits.routes and not origin.scored and one_row
        if is_router or self._is_over_channels(dense.shape[-2], values):
            return dense @ values
        if self.settings.backend not in ("auto", "reference"):
            raise InputError(
                f"the {self.settings.backend} back end cannot serve this call: {_DENSE.reason}"
            )
        self._note_cropping(dense, origin)
        heads = self.settings.heads
        folded = heads > 1 and dense.dim() == values.dim() == 3 and len(dense) % heads == 0
        unfolded = self.tracked[origin.sources[0]].tensor.shape[1:-2] == (heads,)
        if folded and not (self.traits.batch_major or (unfolded and origin.in_order)):
            raise InputError(
                f"{self.layer.path or 'the model'} has no dimension for heads alone, so settings "
                "per head could land on the wrong ones; give one setting for all its heads"
            )
        if folded:  # (batch x heads, queries, keys), as `bmm` wants it
            dense, values = dense.unflatten(0, (-1, heads)), values.unflatten(0, (-1, heads))
        observe, scores = self._observer(dense.dim() > 3), self._scores_of(dense, origin)
        output, reweighted = aggregate_with(self.settings, dense, values, observe, scores)
        self.choice, self.scored = _DENSE, False
        self.unused = [source for source in self.unused if source not in origin.sources]
        if dense.shape[-1] == origin.tensor.shape[-1] and origin.keys == -1 and origin.in_order:
            self.reweighted.append((origin.sources, reweighted))
        return output.flatten(0, 1) if folded else output

    def _scores_of(self, dense: Tensor, origin: Weights) -> Tensor | None:
        scores = self.scores.get(origin.sources[0])
        if scores is None or origin.altered or not origin.in_order:  # it may have been masked since
            return None
        same = scores.numel() == dense.numel() and scores.shape[-2:] == dense.shape[-2:]
        return scores.reshape(dense.shape) if same and dense.is_contiguous() else None

    def _observer(self, has_heads: bool) -> Observer | None:
        """The layer's observer, behind a step that gives each tensor a batch and heads."""
        observe = self.layer.observer_at()
        if observe is None:
            return None

        def arranged(plain: Tensor, weights: Tensor, values: Tensor, _: Tensor | None) -> None:
            leading = torch.broadcast_shapes(weights.shape[:-2], values.shape[:-2])
            folded = self.traits.batch_major and leading.numel() % self.traits.heads == 0
            heads = leading[-1] if has_heads else self.traits.heads if folded else 1
            plain, weights, values = (
                x.expand(*leading, -1, -1).reshape(-1, heads, *x.shape[-2:])
                for x in (plain, weights, values)
            )
            observe(plain, weights, values, None)

        return arranged

    def _note_cropping(self, dense: Tensor, origin: Weights) -> None:
        """One crop drops a sink. Two are separate estimates, of which neither sees every value."""
        source = origin.sources[0]
        whole = self.tracked[source]
        if dense.shape[-1] < whole.tensor.shape[whole.keys]:
            if source in self.cropped:
                self.miss = "it splits the keys of one softmax between several products"
            self.cropped.append(source)

    def _is_negative(self, weights: Weights) -> bool:
        if weights.altered and not torch.compiler.is_compiling() and (weights.tensor < 0).any():
            self.miss = "some of its attention weights are negative"
            return True
        return False

    def _is_over_channels(self, queries: int, values: Tensor) -> bool:
        """Whether the rows of `values` are the input's channels, and its columns the tokens."""
        given = next((x for x in self.inputs if isinstance(x, Tensor)), None)
        if given is None or given.dim() not in (3, 4) or values.dim() != 4:
            return False
        batch, heads, keys, size = values.shape
        channels = (given.shape[-1], given.shape[1 if given.dim() == 4 else -1])
        whole = batch == given.shape[0] and values.numel() == given.numel()
        if whole and heads > 1 and queries == keys != size and heads * keys in channels:
            self.miss = "it attends over channels, not tokens"
            return True
        return False


def _in_compiled_graph() -> bool:
    """The compiler's eager back end runs a graph, defended already, inside the mode again."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return any(compat.is_fx_code(each.f_code) for each in islice(own_frames(), 5))


def is_watched(layer: Layer) -> bool:
    """Whether a method of this layer's module is running already, inside its scope."""
    for mode in compat.function_modes():
        if isinstance(mode, Scope) and mode.layer is layer and not mode.pauses:
            return True
    return False


def pause_scopes(*_: Any) -> None:
    _add_pause(1)


def resume_scopes(*_: Any) -> None:
    _add_pause(-1)


def _add_pause(change: int) -> None:
    for mode in compat.function_modes():
        if isinstance(mode, Scope):
            mode.pauses += change
            mode.delegated = True
