"""What `proattention bench` does: time the suites, and show and save their figures."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from .._bench import plans
from .._bench.comparison import LEAST_ROUNDS, BenchRow, Ratio
from .._bench.suites import hardware, jobs
from .._bench.workloads import model_config
from .._settings import Settings
from .._support.devices import choose_device
from .._support.errors import InputError
from .._support.files import save_text
from .._support.printing import plain_text
from ._output import open_console

FORMAT = 1
_TITLES = {
    "operator": "The operator (batch x heads x keys x head size)",
    "backward": "The operator, forward and backward",
    "models": "Whole models (batch x tokens)",
    "memory": "The operator on long inputs",
}


def run_bench(
    suites: Sequence[str], *, model: str | None, text: Path | None, batch_size: int, tokens: int,
    steps: list[int] | None, backend: str, gradient: str, device: str | None, dtype: str | None,
    threads: int | None, rounds: int, out: Path | None,
) -> None:  # fmt: skip
    chosen = choose_device(device)
    named: dict[str, Any] = {"backend": backend, "gradient": gradient}
    settings = [Settings(steps=count, **named) for count in sorted(set(steps or [3]))]
    dtype = dtype or ("float32" if chosen.type == "cpu" else "bfloat16")
    like = torch.empty(0, device=chosen, dtype=getattr(torch, dtype))
    plan = plans.GPU if like.is_cuda else plans.CPU
    if text is not None and model is None:
        raise InputError("--text needs --model, the language model that reads it")
    if model is not None:
        plan = plan._replace(models=[plans.ModelJob(model, batch_size, tokens, text=text)])
        model_config(plan.models[0])  # a wrong name should not wait for the other suites
    if threads is not None:
        torch.set_num_threads(threads)
    if like.is_cuda:
        torch.cuda.set_device(like.device)
    about = {**hardware(chosen), "dtype": str(dtype), "gradient": gradient, "rounds": rounds}
    about["inputs"] = "random" if text is None else text.name
    rows: list[BenchRow] = []
    _save(out, about, rows)
    console = open_console()
    console.print(plain_text(", ".join(f"{name} {value}" for name, value in about.items())))
    for each in dict.fromkeys(suites):
        for job in jobs(plan, str(each), settings, like, rounds):
            with Console(stderr=True).status(plain_text(f"{each}: {job.work}")):
                try:
                    rows += job.run()
                except torch.OutOfMemoryError:
                    console.print(plain_text(f"{each}: {job.work} does not fit in the memory."))
            _save(out, about, rows)
        console.print("", _table(each, [row for row in rows if row.suite == each]))
    spread = "its 95% interval" if rounds >= LEAST_ROUNDS else "their range"
    console.print(
        "\nTimes are multiples of plain attention's: the median of the rounds, with "
        f"{spread}. MiB is the peak above the inputs. A dash was not measured.",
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
    times = () if suite == "memory" else ("plain ms", "defended", "dense")
    table = Table(title=_TITLES[suite], title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("work", overflow="fold")
    for heading in ("steps", "back end", *times, "MiB plain / defended / dense"):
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
