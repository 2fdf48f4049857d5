"""Hugging Face layers that look their attention function up by the name in their config.

The model's config is never changed. Each defended layer gets a view of it that answers with our
name. So a model that shares the config stays plain, masks keep the format that any hand-written
attention beside these layers expects, and a later `set_attn_implementation` removes nothing.
"""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.adjust import adjusted_call
from .._ops.call import Call, make_call, working_dtype
from .._ops.dispatch import Choice
from .._ops.functional import robust_product
from .._ops.learnable import AnySettings
from .._ops.observer import Observer
from .._ops.scores import capped_scores, softmax_weights
from .._ops.serve import Served, serve
from .._support import compat
from .._support.errors import InputError
from . import patches, repeats
from .banded_mask import CHOSEN_BY_NAME, BandedMask, banded_mask
from .code import Code, code_of, words_of
from .layer import Detection, Layer

MECHANISM = "attention interface"
NAME = "proattention"
MASK_FORMATS = ("sdpa", "eager", None)

# Keywords that the eager and SDPA functions receive and that leave their result alone. Windows and
# packed sequences are in the mask already.
_HARMLESS = frozenset({
    "cache_position", "cu_seq_lens_k", "cu_seq_lens_q", "deterministic", "max_length_k",
    "max_length_q", "output_attentions", "output_hidden_states", "position_embeddings",
    "position_ids", "return_dict", "sliding_window", "use_cache",
})  # fmt: skip
_SPARSE = frozenset({"indices", "block_indices"})
_PAGED = frozenset({"cache", "read_index", "write_index", "block_table"})
_WEIGHTS_WANTED = "proattention_weights"


class ConfigView:
    """A config that names our attention and mask functions, and is otherwise the real one."""

    _real: Any
    _layer: Layer | None
    _significant: frozenset[str]  # keywords that may change the plain layer's result

    def __init__(
        self, real: Any, layer: Layer | None = None, significant: frozenset[str] = frozenset()
    ) -> None:
        _register()  # here, so that unpickling in a fresh process does it too
        vars(self).update(_real=real, _layer=layer, _significant=significant)

    def _attention_name(self) -> str | None:
        paused = self._layer is not None and self._layer.is_paused
        return compat.attention_name(self._real) if paused else NAME

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigView, (self._real, self._layer, self._significant)


setattr(ConfigView, compat.ATTENTION_FIELD, property(ConfigView._attention_name))


def real_config(module: nn.Module) -> Any:
    config = vars(module).get("config")
    return config._real if isinstance(config, ConfigView) else config


def stated_heads(module: nn.Module) -> set[int]:
    """The numbers of query heads that the module names, or else its config."""
    for holder in (module, real_config(module)):
        counts = {
            value
            for name, value in getattr(holder, "__dict__", {}).items()
            if name.endswith(("heads", "n_head", "nhead")) and type(value) is int
            and "key" not in name and "kv" not in name
        }  # fmt: skip
        if counts:
            return counts
    return set()


def examine(module: nn.Module) -> Detection | None:
    config = real_config(module)
    if not compat.names_attention(config):
        return None
    code = code_of(module)
    # A layer that keeps its own copy of the name, or has a route of its own, would go around us.
    if not code.names.keys() >= {"ALL_ATTENTION_FUNCTIONS", f"config.{compat.ATTENTION_FIELD}"}:
        return None
    if not type(module).__module__.startswith("transformers.") and _has_own_route(code):
        return None
    name = compat.attention_name(config)
    return Detection(None if name in MASK_FORMATS else _unknown_format(name))


def attach(module: nn.Module, layer: Layer) -> None:
    view = ConfigView(real_config(module), layer, _significant_keywords(module))
    patches.set_attribute(module, "config", view)
    parameters = inspect.signature(module.forward).parameters
    if "output_attentions" in parameters and "kwargs" in parameters:
        patches.wrap_method(module, "forward", _hand_request_down)


def _hand_request_down(_: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A layer that names `output_attentions` may not pass it on: eager needs no telling."""
    if kwargs.get("output_attentions"):
        kwargs[_WEIGHTS_WANTED] = True
    return forward(*args, **kwargs)


def _has_own_route(code: Code) -> bool:
    return any(
        {"softmax", "scaled_dot_product_attention"}.intersection(function.__code__.co_names)
        for function in code.functions
        if "eager" not in function.__name__
    )


def _significant_keywords(module: nn.Module) -> frozenset[str]:
    """Those that the layer passes itself, or that a function we stand in for reads.

    Any other keyword is a caller's stray, which the plain model ignores too.
    """
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    code = code_of(module)
    eager = [function for function in code.functions if "eager" in function.__name__]
    words = code.words.union(_SPARSE, _PAGED, *map(words_of, (sdpa_attention_forward, *eager)))
    in_mask = _SPARSE if "build_attention_mask_from_topk" in code.names else frozenset()
    return words - _HARMLESS - in_mask


@functools.cache
def _register() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig

    compat.attention_name(PreTrainedConfig())  # or an unpickled model would run undefended
    AttentionInterface.register(NAME, robust_attention)
    AttentionMaskInterface.register(NAME, banded_mask)


def _unknown_format(implementation: str | None) -> str:
    return (
        f"its masks are made for {implementation!r}; call "
        'model.set_attn_implementation("sdpa") or "eager" first'
    )


def robust_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """The function that transformers calls. It returns (batch, queries, heads, size)."""
    view = module.config
    if type(view) is not ConfigView or view._layer is None:
        raise InputError(CHOSEN_BY_NAME)
    layer, config = view._layer, view._real
    implementation = compat.attention_name(config)
    _check_call(view, layer, implementation, kwargs)
    use = repeats.use_now(layer, kwargs)
    settings, observe = layer.settings_at(use), layer.observer_at(use)

    if implementation == "sdpa":
        softcap = None  # the plain model then ignores it, as Gemma 2 does in transformers 5.17
    first = last = None
    if type(attention_mask) is BandedMask:
        attention_mask, first, last = attention_mask.parts(query.shape[2], key.shape[2])
    elif attention_mask is None and implementation == "sdpa" and query.shape[2] > 1:
        last = (
            0 if (getattr(module, "is_causal", True) if is_causal is None else is_causal) else None
        )
    keep, bias = _keep_and_bias(attention_mask, position_bias)
    call = make_call(
        *_aligned(query, key, value), settings, keep=keep, bias=bias, sinks=s_aux,
        first_diagonal=first, last_diagonal=last, scale=scaling, softcap=softcap,
        dropout_p=dropout if module.training or implementation == "sdpa" else 0.0,
    )  # fmt: skip

    if sinks is not None:
        output, choice, weights = _attend_with_token_sinks(call, settings, observe, sinks)
    elif _wants_weights(config, kwargs):
        reason = "output_attentions needs the dense weights"
        output, choice, weights = serve(call, settings, observe, reason)
    else:
        output, choice, _ = serve(call, settings, observe)
        weights = None
    layer.note_run(choice)
    return output.transpose(1, 2).contiguous(), weights


def _check_call(
    view: ConfigView, layer: Layer, implementation: Any, kwargs: dict[str, Any]
) -> None:
    if implementation not in MASK_FORMATS:
        raise InputError(f"cannot defend {layer.path}: {_unknown_format(implementation)}")
    for name, value in kwargs.items():
        if value is not None and name in view._significant:
            raise InputError(
                f"cannot defend {layer.path}: its attention takes the keyword {name!r}, which may "
                "change the result and which proattention does not implement"
            )


def _aligned(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Even out what the plain functions let differ."""
    if query.shape[0] != key.shape[0]:  # learned queries, shared by the batch
        batch = max(query.shape[0], key.shape[0])
        query, key, value = (x.expand(batch, -1, -1, -1) for x in (query, key, value))
    if key.shape[1] != value.shape[1]:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    if not query.dtype == key.dtype == value.dtype:
        query, key = query.to(value.dtype), key.to(value.dtype)
    return query, key, value


def _keep_and_bias(mask: Tensor | None, bias: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    if mask is None or mask.dtype == torch.bool:
        return mask, bias
    return None, mask if bias is None else mask + bias


def _wants_weights(config: Any, kwargs: dict[str, Any]) -> bool:
    asked = kwargs.get(_WEIGHTS_WANTED, kwargs.get("output_attentions"))
    if asked or (asked is None and getattr(config, "output_attentions", False)):
        return True
    # Some models hand no keyword down, or a default False, and collect the weights by hooks.
    return any("attentions" in name for name in compat.collected_outputs())


def _attend_with_token_sinks(
    call: Call, settings: AnySettings, observe: Observer | None, sinks: Tensor
) -> Served:
    """`sinks` is (batch, heads, queries, 1). The kernels take only one sink for each head."""
    group = call.query.shape[1] // call.key.shape[1]
    key, value = (x.repeat_interleave(group, 1) for x in (call.key, call.value))

    def weigh(call: Call) -> Tensor:
        scores = capped_scores(call._replace(key=key)).float() - sinks
        return softmax_weights(scores, call._replace(sinks=scores.new_zeros(scores.shape[1])))

    weights, dtype = weigh(adjusted_call(call, settings.adjustments)), working_dtype(value.dtype)
    if observe is not None:
        observe(weigh(call).to(dtype), weights.to(dtype), value.to(dtype), None)
    weights = nn.functional.dropout(weights, call.dropout_p).to(value.dtype)
    output, weights = robust_product(settings, weights, value)
    return Served(output, Choice("reference", "each token has its own attention sink"), weights)
