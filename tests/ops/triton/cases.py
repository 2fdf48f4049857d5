"""Calls made to order, and a record of the kernels that serve them."""

import math
from contextlib import contextmanager
from unittest import mock

import torch

import proattention as pa
from proattention._ops.triton import passes
from tests.ops.parity import Case


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def case(queries, keys, dtype=torch.float16, heads=(2, 1), size=16, settings=None, **options):
    """`heads` are those of the queries and of the keys."""
    inputs = {
        "query": noise(1, heads[0], queries, size, seed=1).to(dtype),
        "key": noise(1, heads[1], keys, size, seed=2).to(dtype),
        "value": (noise(1, heads[1], keys, size, seed=3) * 2.5 / math.sqrt(size)).to(dtype),
    }
    return Case(inputs | options, {"penalty": pa.Huber(1.5), "steps": 2} | (settings or {}))


def on(device, inputs):
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in inputs.items()}


@contextmanager
def launches():
    """Collects (kernel name, variant, programs) for each launch."""
    seen, launch = [], passes.launch

    def note(kernel, variant, programs, *arguments):
        seen.append((kernel.__name__, variant, programs))
        launch(kernel, variant, programs, *arguments)

    with mock.patch.object(passes, "launch", note):
        yield seen
