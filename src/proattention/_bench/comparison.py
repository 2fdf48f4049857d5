"""Time and peak memory of one piece of work done in several ways, as the rows of a table."""

import ctypes
import gc
import math
import os
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

Run = Callable[[], object]
Clock = Callable[[], float]

LEAST_ROUNDS = 6  # the fewest whose range is a 95% interval for the median
_SAMPLE_SECONDS = 0.02
MIB = 2**20


class Ratio(NamedTuple):
    """A median over rounds, and its 95% interval; with fewer than LEAST_ROUNDS, their range."""

    median: float
    low: float
    high: float


def clock_name(device: torch.device) -> str:
    """One thread's CPU time leaves out the waits that other processes cause."""
    alone = device.type == "cpu" and torch.get_num_threads() == 1
    return "CPU time" if alone and os.name == "posix" else "wall time"  # Windows's is too coarse


def time_in_turns(
    runs: Mapping[str, Run], device: torch.device, rounds: int, warm_up: bool = True
) -> dict[str, list[float]]:
    """Seconds per call in each round. The runs take turns, so that drift hits them alike."""
    clock = time.process_time if clock_name(device) == "CPU time" else time.perf_counter
    calls = dict.fromkeys(runs, 1)
    for name, run in runs.items() if warm_up else ():
        once = _seconds(run, 1, device, clock)
        if once < 1:  # the first call may have compiled, or filled a cache
            once = _seconds(run, 1, device, clock)
        calls[name] = math.ceil(_SAMPLE_SECONDS / once)
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(rounds):
        for name in list(runs)[:: -1 if turn % 2 else 1]:
            seconds[name].append(_seconds(runs[name], calls[name], device, clock))
    return seconds


def ratio(seconds: list[float], baseline: list[float]) -> Ratio:
    """The median of the ratios within each round, with the sign test's interval."""
    ratios = sorted(ours / theirs for ours, theirs in zip(seconds, baseline, strict=True))
    count, dropped = len(ratios), 0
    while sum(math.comb(count, below) for below in range(dropped + 2)) / 2**count <= 0.025:
        dropped += 1
    return Ratio(statistics.median(ratios), ratios[dropped], ratios[-1 - dropped])


def as_graph(run: Run) -> Run:
    """The same GPU work replayed as a CUDA graph, which leaves Python out of its time."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # compiling and self-checks cannot happen during capture
            run()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def _seconds(run: Run, calls: int, device: torch.device, clock: Clock) -> float:
    _finish(device)
    start = clock()
    for _ in range(calls):
        run()
    _finish(device)
    return (clock() - start) / calls


def _finish(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@dataclass
class Workload:
    baselines: dict[str, Run]  # plain attention; the fastest counts
    robust: dict[int, Run] = field(default_factory=dict)  # by steps
    dense: dict[int, Run] = field(default_factory=dict)  # lacks what would not fit
    backend: Callable[[], str] = str  # what served the robust runs
    long: bool = False  # too long to run again for a warm-up, or for its memory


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
    suite: str, work: str, workload: Workload, device: torch.device, rounds: int, graphs: bool
) -> list[BenchRow]:
    """A row for each number of steps. With no rounds, only memory is measured."""
    runs = dict(workload.baselines)
    for kind, by_steps in (("robust", workload.robust), ("dense", workload.dense)):
        runs |= {f"{kind} {steps}": run for steps, run in by_steps.items()}
    timed = {name: as_graph(run) for name, run in runs.items()} if graphs else runs
    seconds = time_in_turns(timed, device, rounds, not workload.long) if rounds else {}
    backend = workload.backend()  # now, since a later call outside the graph may get another
    del timed  # graphs hold their memory
    baseline = min(workload.baselines, key=lambda name: statistics.median(seconds.get(name, [0])))
    compared = [baseline, *(name for name in runs if name not in workload.baselines)]
    mib = {name: None if workload.long else peak_mib(runs[name], device) for name in compared}
    ratios = {name: ratio(each, seconds[baseline]) for name, each in seconds.items()}
    milliseconds = 1000 * statistics.median(seconds[baseline]) if rounds else None
    return [
        BenchRow(
            suite, work, steps, backend, baseline, milliseconds,
            ratios.get(f"robust {steps}"), ratios.get(f"dense {steps}"),
            mib[baseline], mib[f"robust {steps}"], mib.get(f"dense {steps}"),
        )
        for steps in workload.robust
    ]  # fmt: skip


def peak_mib(run: Run, device: torch.device) -> float | None:
    """None where the system does not tell: anywhere but CUDA, and the CPU under Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return (torch.cuda.max_memory_allocated(device) - before) / MIB
    if device.type != "cpu" or not _reset_resident_peak():
        return None
    before = _status_bytes("VmRSS")
    run()
    return max(_status_bytes("VmHWM") - before, 0) / MIB


def capacity(device: torch.device) -> int:
    """Bytes of memory on the device, or a cautious guess."""
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[1])
    if not hasattr(os, "sysconf"):
        return 8 * 2**30
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):  # not in a container, or "max"
        return physical


def _reset_resident_peak() -> bool:
    """Resident pages count the C++ kernel's scratch space too, which torch never sees."""
    try:
        Path("/proc/self/clear_refs").stat()
        ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError):
        return False
    return True


def _status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024
