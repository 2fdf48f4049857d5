"""Cells, and how they are run and stored.

A table is a module with two functions:

- `cells(size)` lists its `Cell`s.
- `render(results)` turns `{cell name: stored result}` into `{block name: text}` for the docs.
"""

import json
import platform
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch
from filelock import FileLock

from proattention._support.errors import InputError
from proattention._support.files import write_json

FORMAT = 1
SIZES = ("tiny", "quick", "full")
TABLES = (
    "other-tasks", "rivals", "stack", "vision-rivals", "ablations", "convergence",
    "cost", "tuning", "repair", "retrieval", "windows", "consensus",
)  # fmt: skip
RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Job:
    """What a cell is told. `folder` is its own, and outlasts an interruption."""

    size: str
    data: Path
    work: Path
    folder: Path

    @property
    def device(self):
        return "cuda" if self.size == "full" and torch.cuda.is_available() else "cpu"

    def pick(self, tiny, quick, full):
        return (tiny, quick, full)[SIZES.index(self.size)]

    def file(self, name):
        path = self.data / name
        if not path.exists():
            raise InputError(f"{path} is missing: docs/results/set-up.md lists the data")
        return path

    def shared(self, name, make):
        """A path that cells share. `make(path)` runs until it has once returned, in one process."""
        path = self.work / self.size / "shared" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        done = path.with_name(f"{path.name}.done")
        with FileLock(f"{path}.lock"):
            if not done.exists():
                make(path)
                done.touch()
        return path


@dataclass(frozen=True)
class Cell:
    """One result file. `measure(job)` returns its content: figures, with `n` and a `setup`."""

    name: str
    measure: Callable[[Job], dict]
    quick: bool = True  # whether the quick size runs it without being asked by name


def table_named(name):
    return import_module(f"{__package__}.{name.replace('-', '_')}")


def results_folder(table, size, work):
    """Tiny results mean nothing, so they stay out of the repository."""
    return (work / "tiny" / "results" if size == "tiny" else RESULTS / size) / table


def load(folder):
    results = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    for name, result in results.items():
        if result["format"] != FORMAT:
            raise InputError(f"{folder / name}.json has format {result['format']}, not {FORMAT}")
    return results


def stored(table):
    """The results that the docs show: those of the largest size that has any."""
    return load(RESULTS / "full" / table) or load(RESULTS / "quick" / table)


def run_cell(table, cell, size, data, work):
    """Measure a cell unless it has a result, and say which. A second process waits."""
    out = results_folder(table, size, work) / f"{cell.name}.json"
    job = Job(size, data, work, work / size / table / cell.name)
    job.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(job.folder / "cell.lock"):
        if not (is_stored := out.exists()):
            content, seconds = _timed(cell, job)
            about = {"format": FORMAT, "size": size, "hardware": _hardware(job.device)}
            about["versions"] = {name: version(name) for name in ("torch", "transformers")}
            out.parent.mkdir(parents=True, exist_ok=True)
            write_json(out, about | {"cpu_seconds": seconds} | content)
    return f"{out} was stored already; delete it to measure again" if is_stored else f"Wrote {out}"


def _timed(cell, job):
    """The cell's content and CPU seconds, with those of earlier tries that were not killed."""
    earlier = job.folder / "seconds.json"
    seconds = json.loads(earlier.read_text()) if earlier.exists() else 0
    start = time.process_time()
    try:
        content = cell.measure(job)
    finally:
        seconds += round(time.process_time() - start)
        write_json(earlier, seconds)
    return content, seconds


def _hardware(device):
    if device == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    threads = torch.get_num_threads()
    return f"{named[1] if named else platform.machine()}, {threads} thread{'s' * (threads > 1)}"
