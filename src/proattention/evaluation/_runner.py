"""Run a study to its report: resume, spread the work, tally, and write the files."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from .._files import write_json, write_whole
from . import _verdicts
from ._cluster import run_on_cluster
from ._report import Report
from ._scheduler import Meter, run_trials
from ._store import (
    FORMAT,
    PAGE,
    REPORT,
    SPREADSHEET,
    Store,
    open_store,
    read_records,
)
from ._tally import Tally
from ._task import Record, Study
from ._terminal import Progress
from .page import write_page
from .spreadsheet import write_csv

LATENCY_EXAMPLES, LATENCY_REPEATS = 8, 3


def run_study(
    study: Study, out: Path | None, batch_size: int, ray: str | None, progress: Progress
) -> Report:
    if out is not None:
        return _run_in(out, study, batch_size, ray, progress)
    folder = Path(tempfile.mkdtemp(prefix="proattention-"))
    try:
        report = _run_in(folder, study, batch_size, ray, progress)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(report, shutil.rmtree, folder, ignore_errors=True)
    return report


def _run_in(
    folder: Path, study: Study, batch_size: int, ray: str | None, progress: Progress
) -> Report:
    attacks = [threat.describe() for threat in study.task.threats]
    shared = {"seed": study.seed, "defences": list(study.task.defences), "attacks": attacks}
    with open_store(folder, study.identity | shared, study.count) as store:
        for line in study.notes:
            progress.say(line)
        timing = _fill(store, study, batch_size, ray, progress)
        store.put_in_order()
        content = _summarise(study, folder, study.settings | shared) | {"timing": timing}
        write_json(folder / REPORT, content)
        write_whole(folder / SPREADSHEET, lambda path: write_csv(read_records(folder), path))
        write_whole(folder / PAGE, lambda path: write_page(content, read_records(folder), path))
    return Report(content, folder.absolute())


def _fill(
    store: Store, study: Study, batch_size: int, ray: str | None, progress: Progress
) -> Record:
    """Run the examples that the store lacks, and say what that took."""
    missing, meter = store.missing(), Meter()
    resumed = study.count - len(missing)
    if resumed:
        progress.say(f"Resuming: {resumed:,} of {study.count:,} examples are done.")
    cases = (study.case(int(position)) for position in missing)
    # An attacked example fills a good part of a batch alone, and few in flight lose little work.
    window = max(batch_size // 4, 1) if study.task.threats else batch_size * 16

    def tick() -> None:
        progress.advance(0, meter.queries)

    def records() -> Generator[Record, None, None]:
        if ray is None or resumed == study.count:
            yield from run_trials(study.task, cases, study.seed, window, meter, tick)
        else:
            yield from run_on_cluster(ray, study, cases, window, meter, progress.say)

    with progress.counting(resumed, study.count), closing(records()) as finished:
        for record in finished:
            store.add(record)
            progress.advance(1, meter.queries)
    return asdict(meter) | {"examples_resumed": resumed}


def _summarise(study: Study, folder: Path, settings: Record) -> Record:
    threats = study.task.threats
    tally = Tally(study.task, read_records(folder))
    verdicts = _verdicts.verdicts(tally)
    doubt = study.doubt(tally.targets, tally.plain_guesses)
    return {
        "format": FORMAT,
        "version": version("proattention"),
        "headline": _verdicts.headline(verdicts, threats),
        "settings": settings,
        "warnings": [*filter(None, [doubt]), *study.warnings, *_verdicts.warnings(tally, threats)],
        "results": tally.results(),
        "verdicts": verdicts,
        "budget_curves": tally.budget_curves(),
        "latency_ms": _latency(study),
    }


def _latency(study: Study) -> dict[str, float]:
    """Each model's best time per example, taking turns on the same clean inputs."""
    inputs = [study.case(position).input for position in range(min(study.count, LATENCY_EXAMPLES))]
    best = dict.fromkeys(study.task.defences, float("inf"))
    for _ in range(LATENCY_REPEATS):
        for name, score in study.task.defences.items():
            start = time.perf_counter()
            score(inputs)
            best[name] = min(best[name], 1000 * (time.perf_counter() - start) / len(inputs))
    return best
