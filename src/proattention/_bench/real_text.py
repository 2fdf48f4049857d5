"""A trained language model on real text. The work that the kernel can skip depends on both."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from .._loading.models import open_generator
from .._robustify import robustify
from .._settings import Settings
from .._support.errors import InputError
from ..defences._stack import plain_copy
from .comparison import Workload
from .plans import ModelJob
from .workloads import backends_of, encoding

_MOST_CHARACTERS_PER_TOKEN = 16
_WARM_UP_TOKENS = 64
_LONG_TOKENS = 2048  # on a CPU, a run takes seconds from here on


def text_workload(job: ModelJob, settings: list[Settings], like: Tensor) -> Workload:
    """The model reads the start of the text, with the penalty that `robustify` chooses for it."""
    assert job.text is not None
    count = job.batch * job.tokens
    text = _start_of(job.text, count * _MOST_CHARACTERS_PER_TOKEN)
    model, tokenizer = open_generator(job.name)
    read = tokenizer(text, truncation=True, max_length=count).input_ids
    if len(read) < count:
        raise InputError(
            f"{job.text} gives {len(read)} tokens, and --batch-size times --tokens is {count}"
        )
    tokens = torch.tensor(read, device=like.device).view(job.batch, job.tokens)
    plain = plain_copy(model.to(like.device, like.dtype).eval().requires_grad_(False)).base_model
    robust = {
        each.steps: robustify(plain_copy(plain), steps=each.steps, backend=each.backend)
        for each in settings
    }
    for each in (plain, *robust.values()):
        encoding(tokens[:1, :_WARM_UP_TOKENS], each)()
    return Workload(
        {"plain": encoding(tokens, plain)},
        {steps: encoding(tokens, each) for steps, each in robust.items()},
        backend=partial(backends_of, robust[settings[-1].steps]),
        long=like.is_cpu and count >= _LONG_TOKENS,
    )


def _start_of(path: Path, characters: int) -> str:
    try:
        with path.open(encoding="utf-8") as file:
            return file.read(characters)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 text: {error}") from error
