"""Time and peak memory of whole models, by length, beside the dense form and the rivals."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import proattention as pa
from proattention._bench.comparison import LEAST_ROUNDS, clock_name, peak_mib, ratio, time_in_turns
from proattention._rivals import ATTENTIONS, NAMES, TOKEN_POOLING

from . import show, workloads
from .frame import Cell
from .workloads import DENSE, INAPPLICABLE, ONE_STEP, PLAIN, SOFT_MEDIAN, THREE_STEPS, TUNED

FULL_ROUNDS, TINY_LENGTH, FEW_LAYERS = 21, 16, 2
EVERYWHERE = (THREE_STEPS, ONE_STEP, DENSE)
TITLES = {
    PLAIN: "Plain", THREE_STEPS: "MCP, 3 steps", ONE_STEP: "MCP, 1 step", DENSE: "Dense form",
    TUNED: "Tuned, no steps",
    "linear": "Linear", "focused-linear": "Focused linear", "robust-kde": "Robust KDE",
    "median-of-means": "Median of means", "elliptical": "Elliptical",
    TOKEN_POOLING: "Token pooling", SOFT_MEDIAN: "Soft Median",
}  # fmt: skip


class Family(NamedTuple):
    title: str  # with a place for the length
    build: Callable
    extras: tuple[str, ...] = ()  # the variants that do not apply to every model


FAMILIES = {
    "bert": Family("BERT, {:,} tokens", workloads.encoder, (TUNED, *ATTENTIONS)),
    "vit": Family("ViT, {:,} patches", workloads.vision, (TUNED, *NAMES)),
    "t5": Family("T5, {:,} tokens", partial(workloads.without_rivals, "t5")),
    "prefill": Family("Llama, prefill of {:,}", partial(workloads.without_rivals, "llama")),
    "decode": Family("Llama, a token after {:,}", workloads.next_token),
    "gat": Family("GAT, {:,} edges", workloads.graph, (SOFT_MEDIAN,)),
}


class Row(NamedTuple):
    family: str
    length: int
    batch: int = 1  # at the full size
    rounds: int | None = None  # at the quick size, which leaves out the rows that have none
    layers: int | None = FEW_LAYERS  # at the quick size; None is all

    @property
    def name(self):
        return f"{self.family}-{self.length}"


ROWS = (
    Row("bert", 128, 32, 9, None), Row("bert", 512, 8, 9),
    Row("vit", 196, 32, 6, None), Row("vit", 576, 8, 6), Row("vit", 4096),
    Row("t5", 128, 32, 9, None), Row("t5", 512, 8, 6), Row("t5", 2048),
    Row("prefill", 128, 1, 9, None), Row("prefill", 512, 1, 9), Row("prefill", 2048, 1, 6),
    Row("prefill", 8192),
    Row("decode", 512, 1, 21, None), Row("decode", 2048, 1, 15, None),
    Row("decode", 8192, 1, 6, None),
    Row("gat", 10_000, 1, 6), Row("gat", 100_000, 1, 9), Row("gat", 1_000_000),
)  # fmt: skip


def cells(size):
    return [Cell(row.name, partial(measure, row), quick=bool(row.rounds)) for row in ROWS]


@torch.no_grad()
def measure(row, job):
    device = torch.device(job.device)
    dtype = "bfloat16" if device.type == "cuda" else "float32"
    like = torch.empty(0, device=device, dtype=getattr(torch, dtype))
    batch, length = job.pick(1, 1, row.batch), job.pick(TINY_LENGTH, row.length, row.length)
    torch.manual_seed(0)
    work = FAMILIES[row.family].build(job, like, batch, length, job.pick(2, row.layers, None))
    runs = {name: run for name, run in work.runs.items() if callable(run)}
    rounds = job.pick(1, row.rounds or LEAST_ROUNDS, FULL_ROUNDS)
    seconds = time_in_turns(runs, device, rounds)
    backends = sorted({layer.backend for layer in pa.status(work.defended) if layer.backend})
    clock = clock_name(device)
    return {
        "n": rounds,
        "setup": {"batch": batch, "dtype": dtype, "clock": clock, "backends": backends}
        | work.setup,
        "ms": {name: [round(1000 * each, 3) for each in seconds[name]] for name in runs},
        "mib": {name: peak_mib(run, device) for name, run in runs.items()},
        "left_out": {name: why for name, why in work.runs.items() if name not in runs},
    }


def render(results):
    rows = [row for row in ROWS if row.name in results]

    def table(title, names, figure):
        """Of the rows that all these variants apply to."""
        cells = {row: list(_figures(row, results, names, figure)) for row in rows}
        own = [[_title(row), *each] for row, each in cells.items() if INAPPLICABLE not in each]
        return show.table([title, *map(TITLES.get, names)], own)

    ours = [
        [_title(row), *_about(results[row.name]), *_figures(row, results, EVERYWHERE, _time)]
        for row in rows
    ]
    header = ["Time over plain", "Layers", "Rounds", "Plain, ms", *map(TITLES.get, EVERYWHERE)]
    others = ([TUNED, *ATTENTIONS], [TOKEN_POOLING], [SOFT_MEDIAN])
    memory = ([PLAIN, *EVERYWHERE], [TUNED, *ATTENTIONS])
    return {
        "cost-time": show.table(header, ours),
        "cost-rivals": "\n\n".join(table("Time over plain", each, _time) for each in others),
        "cost-memory": "\n\n".join(table("MiB", each, _memory) for each in memory),
    }


def _title(row):
    return FAMILIES[row.family].title.format(row.length)


def _about(result):
    layers, of_layers = result["setup"]["layers"], result["setup"]["of_layers"]
    depth = f"all {layers}" if layers == of_layers else f"{layers} of {of_layers}"
    milliseconds = statistics.median(result["ms"][PLAIN])
    shown = f"{milliseconds:,.{int(milliseconds < 100)}f}"
    return [depth, result["n"], shown]


def _figures(row, results, names, figure):
    result = results[row.name]
    for name in names:
        if name not in (PLAIN, *EVERYWHERE, *FAMILIES[row.family].extras):
            yield INAPPLICABLE
        else:
            yield figure(result, name) if name in result["ms"] else result["left_out"].get(name)


def _time(result, name):
    times = ratio(result["ms"][name], result["ms"][PLAIN])
    digits = 2 if times.median < 10 else 1
    median, low, high = (f"{each:.{digits}f}" for each in times)
    return f"{median}x ({low} to {high})"


def _memory(result, name):
    return None if (mib := result["mib"][name]) is None else f"{mib:,.0f}"
