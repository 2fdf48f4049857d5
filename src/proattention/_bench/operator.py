"""Contests of the bare operator."""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .._ops.functional import attention, attention_with
from .._settings import Settings
from .clock import Run
from .comparison import Workload
from .dense import dense_attention, dense_fits
from .plans import Shape

_CUDA_SDPA = {
    "SDPA cuDNN": SDPBackend.CUDNN_ATTENTION,
    "SDPA flash": SDPBackend.FLASH_ATTENTION,
    "SDPA efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def operator_contest(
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
        query, key, value = (x[:1, :, :16] for x in inputs)
        return attention_with(settings[0], query, key, value, enable_gqa=True)[1].backend

    contest = Workload(_baselines(runner(scaled_dot_product_attention, **options), like))
    contest.backend = backend
    for each in settings:
        chosen = {name: getattr(each, name) for name in ("steps", "gradient", "backend")}
        contest.robust[each.steps] = runner(attention, **options, **chosen, penalty=each.penalty)
        scores = shape.batch * shape.heads * shape.queries * shape.keys
        if dense_fits(scores, like, each.steps if backward else 0):
            contest.dense[each.steps] = runner(dense_attention, settings=each, causal=shape.causal)
    return contest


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
