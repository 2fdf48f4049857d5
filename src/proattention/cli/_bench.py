"""`proattention bench`."""

import dataclasses
import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from .._bench import plans
from .._bench.comparison import LEAST_ROUNDS, BenchRow, Ratio
from .._bench.suites import hardware, jobs
from .._bench.workloads import model_config
from .._settings import Settings
from .._support.devices import choose_device
from .._support.files import save_text
from .._support.printing import plain_text
from ._output import open_console

FORMAT = 1
MOST_TOKENS = 2**20


class Suite(StrEnum):
    operator = "operator"
    backward = "backward"
    models = "models"
    memory = "memory"


class Dtype(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


_TITLES = {
    "operator": "The operator (batch x heads x keys x head size)",
    "backward": "The operator, forward and backward",
    "models": "Whole models with random weights (batch x tokens)",
    "memory": "The operator on long inputs",
}


def bench(
    suite: Annotated[
        list[Suite] | None, typer.Option(help="Repeatable. Default: all.", show_default=False)
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Time this text model alone: a Hub name or a folder.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, max=2**16, help="For --model.")] = 8,
    tokens: Annotated[int, typer.Option(min=1, max=MOST_TOKENS, help="For --model.")] = 128,
    steps: Annotated[list[int] | None, typer.Option(help="Repeatable. Default: 3.")] = None,
    backend: Annotated[str, typer.Option(help="auto, native, triton, tiled, reference.")] = "auto",
    gradient: Annotated[str, typer.Option(help="exact, detached or plain.")] = "exact",
    device: Annotated[str | None, typer.Option(help="Default: the GPU, if any.")] = None,
    dtype: Annotated[
        Dtype | None, typer.Option(help="Default: float32 on a CPU, else bfloat16.")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, max=1024, help="CPU threads.")] = None,
    rounds: Annotated[int, typer.Option(min=LEAST_ROUNDS, max=1000, help="Timings of each.")] = 9,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write JSON here.")] = None,
) -> None:
    """Time the operator and whole models against SDPA and the dense form, with peak memory."""
    chosen = choose_device(device)
    named: dict[str, Any] = {"backend": backend, "gradient": gradient}
    settings = [Settings(steps=count, **named) for count in sorted(set(steps or [3]))]
    dtype = dtype or (Dtype.float32 if chosen.type == "cpu" else Dtype.bfloat16)
    like = torch.empty(0, device=chosen, dtype=getattr(torch, dtype))
    plan = plans.GPU if like.is_cuda else plans.CPU
    if model is not None:
        plan = plan._replace(models=[plans.ModelJob(model, batch_size, tokens)])
        model_config(plan.models[0])  # a wrong name should not wait for the other suites
    if threads is not None:
        torch.set_num_threads(threads)
    if like.is_cuda:
        torch.cuda.set_device(like.device)
    about = {**hardware(chosen), "dtype": str(dtype), "gradient": gradient, "rounds": rounds}
    rows: list[BenchRow] = []
    _save(out, about, rows)
    console = open_console()
    console.print(plain_text(", ".join(f"{name} {value}" for name, value in about.items())))
    for each in dict.fromkeys(suite or ([Suite.models] if model else Suite)):
        for job in jobs(plan, str(each), settings, like, rounds):
            with Console(stderr=True).status(plain_text(f"{each}: {job.work}")):
                rows += job.run()
            _save(out, about, rows)
        console.print("", _table(each, [row for row in rows if row.suite == each]))
    console.print(
        "\nTimes are multiples of plain attention's: the median of the rounds, with its 95% "
        "interval. MiB is the peak above the inputs. A dash was not measured.",
        style="dim",
    )


def _save(out: Path | None, about: dict[str, Any], rows: list[BenchRow]) -> None:
    if out is None:
        return
    results = [
        {name: x._asdict() if isinstance(x, Ratio) else x for name, x in fields.items()}
        for fields in map(dataclasses.asdict, rows)
    ]
    text = json.dumps({"format": FORMAT, "settings": about, "results": results}, indent=1)
    save_text(out, text + "\n", "the figures")


def _table(suite: str, rows: list[BenchRow]) -> Table:
    times = () if suite == "memory" else ("plain ms", "robust", "dense")
    table = Table(title=_TITLES[suite], title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("work", overflow="fold")
    for heading in ("steps", "back end", *times, "MiB plain / robust / dense"):
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        robust, dense = row.robust, row.dense
        timed = () if robust is None else (
            f"{row.baseline_ms:.4g}",
            f"{robust.median:.2f}x ({robust.low:.2f}-{robust.high:.2f})",
            "-" if dense is None else f"{dense.median:.2f}x",
        )  # fmt: skip
        peaks = row.baseline_mib, row.robust_mib, row.dense_mib
        memory = " / ".join("-" if mib is None else f"{mib:.0f}" for mib in peaks)
        table.add_row(plain_text(row.work), str(row.steps), row.backend, *timed, memory)
    return table
