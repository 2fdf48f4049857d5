"""One piece of work done in several ways, and the table rows that come of timing them."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from .clock import Ratio, Run, as_graph, ratio, time_in_turns
from .memory import peak_mib


@dataclass
class Workload:
    baselines: dict[str, Run]  # plain attention; the fastest counts
    robust: dict[int, Run] = field(default_factory=dict)  # by steps
    dense: dict[int, Run] = field(default_factory=dict)  # lacks what would not fit
    backend: Callable[[], str] = str  # what served the robust runs


@dataclass
class BenchRow:
    suite: str
    work: str
    steps: int
    backend: str
    baseline: str
    baseline_ms: float | None
    robust: Ratio | None
    dense: Ratio | None
    baseline_mib: float | None
    robust_mib: float | None
    dense_mib: float | None


def measure(
    suite: str, work: str, contest: Workload, device: torch.device, rounds: int, graphs: bool
) -> list[BenchRow]:
    """A row for each number of steps. With no rounds, only memory is measured."""
    runs = dict(contest.baselines)
    for kind, by_steps in (("robust", contest.robust), ("dense", contest.dense)):
        runs |= {f"{kind} {steps}": run for steps, run in by_steps.items()}
    timed = {name: as_graph(run) for name, run in runs.items()} if graphs else runs
    seconds = time_in_turns(timed, device, rounds) if rounds else {}
    del timed  # graphs hold their memory
    baseline = min(contest.baselines, key=lambda name: statistics.median(seconds.get(name, [0])))
    compared = [baseline, *(name for name in runs if name not in contest.baselines)]
    mib = {name: peak_mib(runs[name], device) for name in compared}
    ratios = {name: ratio(each, seconds[baseline]) for name, each in seconds.items()}
    milliseconds = 1000 * statistics.median(seconds[baseline]) if rounds else None
    return [
        BenchRow(
            suite, work, steps, contest.backend(), baseline, milliseconds,
            ratios.get(f"robust {steps}"), ratios.get(f"dense {steps}"),
            mib[baseline], mib[f"robust {steps}"], mib.get(f"dense {steps}"),
        )
        for steps in contest.robust
    ]  # fmt: skip
