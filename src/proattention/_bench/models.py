"""Contests of whole text models, with random weights: time does not depend on them."""

import copy
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from .._robustify import robustify
from .._settings import Settings
from .._support.errors import InputError
from ..defences._status import status
from .clock import Run
from .comparison import Workload
from .dense import use_dense_attention
from .plans import ModelJob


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


def model_contest(job: ModelJob, settings: list[Settings], like: Tensor) -> Workload:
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
    contest = Workload({"plain": runner(plain)})
    for each in settings:
        robust = robustify(twin(plain), each.penalty, steps=each.steps, backend=each.backend)
        contest.robust[each.steps] = runner(robust)
        if use_dense_attention(dense := twin(plain), each):
            contest.dense[each.steps] = runner(dense)
    contest.backend = lambda: ", ".join(
        sorted({row.backend or "" for row in status(robust)} - {""})
    )
    return contest


def twin(model: Any) -> Any:
    """A copy on the same weights, so that all contestants meet the same caches."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def encoding(tokens: Tensor, model: Any) -> Run:
    targets = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return partial(model, tokens, **targets, use_cache=False)


def decoding(token: Tensor, cache: Any, model: Any) -> Run:
    # transformers renamed this keyword within the range that we support.
    keyword = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"

    def step() -> None:
        model(token, **{keyword: cache})
        cache.crop(-1)

    return step
