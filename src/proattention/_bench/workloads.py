"""What is timed: the bare operator, and whole text models with random weights."""

import warnings
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .._ops.call import make_call
from .._ops.dispatch import choose
from .._ops.functional import attention
from .._robustify import robustify
from .._settings import Settings
from .._support.errors import InputError
from ..defences._stack import plain_copy
from ..defences._status import status
from .comparison import Run, Workload
from .dense import dense_attention, dense_fits, use_dense_attention
from .plans import ModelJob, Shape

_CUDA_SDPA = {
    "SDPA cuDNN": SDPBackend.CUDNN_ATTENTION,
    "SDPA flash": SDPBackend.FLASH_ATTENTION,
    "SDPA efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def operator_workload(
    shape: Shape, settings: list[Settings], like: Tensor, backward: bool = False
) -> Workload:
    """`like` gives the device and dtype."""
    inputs = [x.requires_grad_(backward) for x in _inputs(shape, like)]
    options = {"is_causal": shape.causal, "enable_gqa": shape.heads != shape.key_heads}

    def runner(attend: Callable[..., Tensor], **keywords: object) -> Run:
        forward = partial(attend, *inputs, **keywords)
        seed = inputs[0].detach()
        return (lambda: torch.autograd.grad(forward(), inputs, seed)) if backward else forward

    def backend() -> str:
        query, key, value = inputs
        call = make_call(query, key, value, settings[0], last_diagonal=0 if shape.causal else None)
        return choose(call, settings[0].backend).backend

    workload = Workload(_baselines(runner(scaled_dot_product_attention, **options), like))
    workload.backend = backend
    for each in settings:
        chosen = {name: getattr(each, name) for name in ("steps", "gradient", "backend")}
        workload.robust[each.steps] = runner(attention, **options, **chosen, penalty=each.penalty)
        scores = shape.batch * shape.heads * shape.queries * shape.keys
        if dense_fits(scores, like, each.steps if backward else 0):
            workload.dense[each.steps] = runner(dense_attention, settings=each, causal=shape.causal)
    return workload


def _inputs(shape: Shape, like: Tensor) -> list[Tensor]:
    """Strided as projections leave them, or dense as a cache holds them."""
    sizes = (shape.queries, shape.heads), *[(shape.keys, shape.key_heads)] * 2
    query, key, value = (
        like.new_empty(shape.batch, *size, shape.size).normal_().transpose(1, 2) for size in sizes
    )
    value *= 2.5 / shape.size**0.5  # distances on both sides of the default thresholds
    return [x.contiguous() if shape.queries == 1 else x for x in (query, key, value)]


def _baselines(run: Run, like: Tensor) -> dict[str, Run]:
    """On a GPU, each SDPA back end that accepts the call competes with torch's own choice."""
    baselines = {"SDPA": run}
    for name, backend in _CUDA_SDPA.items() if like.is_cuda else ():
        forced = sdpa_kernel(backend)(run)
        try:
            with warnings.catch_warnings(action="ignore"):
                forced()
        except RuntimeError:
            continue
        baselines[name] = forced
    return baselines


def model_config(job: ModelJob) -> Any:
    """The job's architecture, checked."""
    from transformers import AutoConfig

    if job.model_type is not None:
        return AutoConfig.for_model(job.model_type, **job.config or {})
    try:
        config = AutoConfig.from_pretrained(job.name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot read the model {job.name}: {cause}") from error
    if not hasattr(config, "vocab_size") or hasattr(config, "num_mel_bins"):
        raise InputError(f"{job.name} is not a text model; bench times those only")
    limit = getattr(config, "max_position_embeddings", None) or job.tokens
    if 0 < limit < job.tokens:
        raise InputError(f"{job.name} takes at most {limit} tokens; got --tokens {job.tokens}")
    return config


def model_workload(
    job: ModelJob, settings: list[Settings], like: Tensor, masked: bool = False
) -> Workload:
    """With `masked`, every model is given its whole mask, as a CUDA graph needs.

    transformers would otherwise build one during capture that it left out in the warm-up.
    """
    from transformers import AutoModel, AutoModelForCausalLM, Cache

    config = model_config(job)
    with like.device:
        plain = (AutoModelForCausalLM if job.decode else AutoModel).from_config(
            config, dtype=like.dtype, trust_remote_code=False
        )
    plain.eval().requires_grad_(False)
    tokens = torch.randint(config.vocab_size, (job.batch, job.tokens), device=like.device)
    if job.decode:
        outputs = plain(tokens, logits_to_keep=1).values()
        cache = next(each for each in outputs if isinstance(each, Cache))
        runner = partial(decoding, tokens[:, -1:], cache)
    else:
        runner = partial(encoding, tokens)
    for_dense = runner
    if masked:
        keep = tokens.new_ones(job.batch, 1, job.tokens, job.tokens, dtype=torch.bool)
        keep = keep.tril() if any(getattr(m, "is_causal", False) for m in plain.modules()) else keep
        for_dense = partial(runner, attention_mask=keep.to(like.dtype).log())
        runner = partial(runner, attention_mask=keep)
    # The copies share its weights, so that all meet the same caches.
    workload = Workload({"plain": runner(plain)})
    for each in settings:
        robust = robustify(plain_copy(plain), each.penalty, steps=each.steps, backend=each.backend)
        workload.robust[each.steps] = runner(robust)
        if use_dense_attention(dense := plain_copy(plain), each):
            workload.dense[each.steps] = for_dense(dense)
    workload.backend = partial(backends_of, robust)
    return workload


def backends_of(model: Any) -> str:
    return ", ".join(sorted({row.backend or "" for row in status(model)} - {""}))


def encoding(tokens: Tensor, model: Any, **inputs: Tensor) -> Run:
    targets = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return partial(model, tokens, **targets, **inputs, use_cache=False)


def decoding(token: Tensor, cache: Any, model: Any) -> Run:
    # transformers renamed this keyword within the range that we support.
    keyword = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"

    def step() -> None:
        model(token, **{keyword: cache})
        cache.crop(-1)

    return step
