"""Run the chosen parts of a plan, and say on what."""

import platform
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops.native import library
from .._settings import Settings
from .comparison import BenchRow, Workload, clock_name, measure
from .plans import Plan
from .real_text import text_workload
from .workloads import model_workload, operator_workload


class Job(NamedTuple):
    suite: str
    work: str
    run: Callable[[], list[BenchRow]]


def jobs(
    plan: Plan, suite: str, settings: list[Settings], like: Tensor, rounds: int
) -> Iterator[Job]:
    """On a GPU the operator is timed in CUDA graphs, and models both with and without them."""

    def job(work: str, build: Callable[[], Workload], graphs: bool = False) -> Job:
        turns = 0 if suite == "memory" else rounds
        return Job(suite, work, lambda: measure(suite, work, build(), like.device, turns, graphs))

    if suite != "models":
        for shape in getattr(plan, suite):
            build = partial(operator_workload, shape, settings, like, backward=suite == "backward")
            yield job(str(shape), build, graphs=like.is_cuda and suite != "memory")
        return
    for model in plan.models:
        workload = model_workload if model.text is None else text_workload
        yield job(str(model), partial(workload, model, settings, like))
        if like.is_cuda and model.model_type is not None and not model.decode:
            build = partial(model_workload, model, settings, like, masked=True)
            yield job(f"{model}, CUDA graph", build, graphs=True)


def hardware(device: torch.device) -> dict[str, str | int]:
    described: dict[str, str | int] = {"processor": _processor()}
    if device.type == "cpu":
        described |= {"threads": torch.get_num_threads(), "kernel": library.LOADED.build or "none"}
        described["clock"] = clock_name(device)
    else:
        described["device"] = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
        )
    return described | {name: version(name) for name in ("proattention", "torch", "transformers")}


def _processor() -> str:
    try:
        named = re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text())
    except OSError:
        named = None
    return named[1] if named else platform.processor() or platform.machine()
