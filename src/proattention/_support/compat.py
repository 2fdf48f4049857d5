"""Every private name of torch, transformers and accelerate that the package uses.

A release may rename any of them. Each then has a fallback that keeps the defence in place, or an
error that names the release. Functions are looked up once, so a call costs no more than torch's
own, and torch.compile sees the function that it knows.
"""

import importlib.util
import pkgutil
import sys
import warnings
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from operator import attrgetter
from types import CodeType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .errors import InputError


def _find(path: str, fallback: Any = None) -> Any:
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        return fallback


def _refuse(library: str, name: str, *_: Any) -> NoReturn:
    raise InputError(
        f"{library} {version(library)} no longer has {name}, which proattention needs here. "
        f"Upgrade proattention, or install an earlier {library}."
    )


def _yes() -> bool:
    return True


def _stream(device: int) -> int:
    return torch.cuda.current_stream(device).cuda_stream


# "Yes" is the safe answer to these: it only leads to the slower and more general route.
may_autocast = _find("_C._is_any_autocast_enabled", _yes)
dispatch_modes = _find("_C._len_torch_dispatch_stack", _yes)
may_be_in_functorch = _find("_C._are_functorch_transforms_active", _yes)
in_functorch = _find("_C._are_functorch_transforms_active", lambda: False)  # for input checks
_KNOWS_DUAL_LEVEL = _find("autograd.forward_ad._current_level") is not None
if may_be_in_functorch is _yes or not _KNOWS_DUAL_LEVEL:
    warnings.warn(
        f"torch {torch.__version__} does not tell proattention when torch.func is at work, so the "
        'slow reference back end serves backend="auto". Upgrade proattention.',
        stacklevel=2,
    )

is_tracing = _find("_C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
cuda_device = _find("_C._cuda_getDevice", torch.cuda.current_device)
cuda_stream = _find("_C._cuda_getCurrentRawStream", _stream)
assert_in_graph = _find("_assert_async", partial(_refuse, "torch", "_assert_async"))
_MODE_STACK = "overrides._get_current_function_mode_stack"
function_modes = _find(_MODE_STACK, partial(_refuse, "torch", _MODE_STACK))

# A tensor that is built on first use takes all four. Without them, build an ordinary one.
make_wrapper_subclass = _find("Tensor._make_wrapper_subclass")
no_subclass_dispatch = _find("_C.DisableTorchFunctionSubclass")
tree_map_only = _find("utils._pytree.tree_map_only")
edit_count = _find("Tensor._version") and attrgetter("_version")
HAS_LAZY_TENSORS = all((make_wrapper_subclass, no_subclass_dispatch, tree_map_only, edit_count))

# Without all four, a search on a CPU keeps to torch's own matrix products.
pack_weight = _find("ops.mkldnn._reorder_linear_weight")
onednn_linear = _find("ops.mkldnn._linear_pointwise")
pack_int8 = _find("ops.onednn.qlinear_prepack")
int8_linear = _find("ops.onednn.qlinear_pointwise")
HAS_ONEDNN = all((pack_weight, onednn_linear, pack_int8, int8_linear))

# Under other names, a replica runs the defended original, and our wrapper goes around the hook.
REPLICATE = "_replicate_for_data_parallel"
HOOKED_FORWARD = "_old_forward"  # where accelerate keeps a method while its hook is in place
ATTENTION_FIELD = "_attn_implementation"
# Under other names, a new call is not held back during a change, and torch.fx is not refused.
CALL, CLASS_NAME, FX_TRACER = "_call_impl", "_get_name", "torch.fx._symbolic_trace"
_compiler_callback = _find("_C._dynamo.eval_frame.get_eval_frame_callback", lambda: None)


def may_be_in_forward_ad() -> bool:
    return not _KNOWS_DUAL_LEVEL or torch.autograd.forward_ad._current_level >= 0


def is_exporting() -> bool:
    # In torch 2.11 the function alone is also true under torch.compile.
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def may_be_compiled(module: nn.Module) -> bool:
    in_place = getattr(module, "_compiled_call_impl", True) is not None
    return in_place or "_orig_mod" in child_names(module)


def runs_compiled(function: Any) -> bool:
    """Whether a call of this function, made from here, goes to the compiler."""
    while function is not None and not hasattr(function, "_torchdynamo_orig_callable"):
        function = getattr(function, "__wrapped__", None)
    return function is not None or _compiler_callback() is not None


def is_fx_code(code: CodeType) -> bool:
    return code.co_filename.startswith("<eval_with_key>")


def forget_compiled_code() -> None:
    """Importing the compiler is slow, and it has nothing to forget until someone has."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo or not importlib.util.find_spec("torch._dynamo"):
        getattr(dynamo, "reset_code_caches", torch.compiler.reset)()


def child_names(module: nn.Module) -> Iterable[str]:
    """`named_children` alone leaves out a child's second name."""
    return module._modules if hasattr(module, "_modules") else dict(module.named_children())


def children(module: nn.Module) -> Iterable[nn.Module | None]:
    """Several times as quick as `module.children()`."""
    return module._modules.values() if hasattr(module, "_modules") else module.children()


def unsaved_buffers(module: nn.Module) -> Iterable[str]:
    return getattr(module, "_non_persistent_buffers_set", ())


def stored_values(weight: Tensor) -> Tensor:
    sparse = weight.to_sparse()
    return sparse._values() if hasattr(sparse, "_values") else sparse.coalesce().values()


def attention_name(config: Any) -> str | None:
    """The name by which a Hugging Face layer looks up its attention function."""
    if not hasattr(config, ATTENTION_FIELD):
        _refuse("transformers", f"config.{ATTENTION_FIELD}")
    return getattr(config, ATTENTION_FIELD)


def names_attention(config: Any) -> bool:
    """Whether this object has that name. A Hugging Face config that lacks it is an error."""
    loaded = sys.modules.get("transformers.configuration_utils")
    if loaded and isinstance(config, loaded.PreTrainedConfig):
        attention_name(config)
    return hasattr(config, ATTENTION_FIELD)


def set_attention_name(config: Any, name: str) -> None:
    attention_name(config)  # a field that nothing reads would leave the model as it was
    setattr(config, ATTENTION_FIELD, name)


def collected_outputs() -> Iterable[str]:
    """What transformers' hooks are collecting in this forward pass, if that can be told."""
    capturing = sys.modules.get("transformers.utils.output_capturing")
    collector = getattr(capturing, "_active_collector", None)
    return () if collector is None else collector.get() or ()


def preprocessors_of(pipeline_class: type | str) -> list[str]:
    """The keywords of `transformers.pipeline` for what this class may load beside its model."""
    if isinstance(pipeline_class, str):  # newer releases list it by its dotted name
        pipeline_class = pkgutil.resolve_name(pipeline_class)
    parts = ("tokenizer", "image_processor", "feature_extractor", "processor")
    return [part for part in parts if getattr(pipeline_class, f"_load_{part}", None) is not False]


def pipeline_parameters(pipeline: Any, **keywords: Any) -> list[dict[str, Any]]:
    """What a call with these keywords would give `preprocess`, `forward` and `postprocess`."""
    names = ("_preprocess_params", "_forward_params", "_postprocess_params", "_sanitize_parameters")
    for name in (name for name in names if not hasattr(pipeline, name)):
        _refuse("transformers", f"Pipeline.{name}")
    *own, read = (getattr(pipeline, name) for name in names)
    given: Any = read(**keywords) if keywords else ({}, {}, {})
    return [before | now for before, now in zip(own, given, strict=True)]


def uncompiled(module: nn.Module) -> nn.Module:
    return getattr(module, "_orig_mod", module)


def saves_only_adapters(model: nn.Module) -> bool:
    return getattr(model, "_hf_peft_config_loaded", hasattr(model, "peft_config"))


def reset_accelerate() -> None:
    """It would keep the first run's device. If it cannot be reset, it reports a clash itself."""
    from accelerate.state import AcceleratorState  # type: ignore[import-untyped]

    if hasattr(AcceleratorState, "_reset_state"):
        AcceleratorState._reset_state(reset_partial_state=True)
