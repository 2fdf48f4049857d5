"""Run a task to its report: resume, spread the work, summarise, and write the files."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .._reports.findings import Finding
from .._reports.metrics import attacks_with_worst
from .._reports.names import Names
from .._reports.page.render import write_page
from .._reports.records import FORMAT, PAGE, RECORDS, REPORT, SPREADSHEET, read_records
from .._reports.report import Report
from .._reports.sentences import sentence, written
from .._reports.spreadsheet import write_csv
from .._reports.summary import Summary
from .._support.files import Record, write_json, write_whole
from .cluster import run_on_cluster
from .folder import Store, blaming, claimed, write_records
from .progress import Progress
from .task import Meter, Task

Revise = Callable[[Summary], None]


def run_task(
    task: Task, out: Path | None, ray: str | None, progress: Progress, revise: Revise | None = None
) -> Report:
    """`revise` may change the summary before it is put in words."""
    with ExitStack() as tidy:
        folder = out or temporary_folder(tidy)
        with claimed(folder, task.identity, task.contents() if out else {}):
            store = Store(folder, task.count, task.stores)
            for note in task.notes:
                progress.say(sentence(note, Names(task.settings)))
            timing = _fill(store, task, ray, progress)
            store.put_in_order()
            with blaming(store.path, timing["examples_resumed"] > 0):
                content = _write_report(task, folder, timing, revise)
        report = Report(content, folder.absolute())
        weakref.finalize(report, tidy.pop_all().close)  # it reads its examples from there
    return report


def _write_report(task: Task, folder: Path, timing: Record, revise: Revise | None) -> Record:
    if task.stores != RECORDS:
        write_records(folder, task.examples(read_records(folder, task.stores)))
    summary = _summarise(task, folder)
    if revise:
        revise(summary)
    content: Record = {"format": FORMAT, "version": version("proattention")}
    content |= written(summary, task.settings) | {"settings": task.settings, "timing": timing}
    apart = attacks_with_worst(summary.results)
    write_whole(folder / SPREADSHEET, lambda to: write_csv(read_records(folder), to, apart))
    write_whole(folder / PAGE, lambda path: write_page(content, read_records(folder), path))
    write_json(folder / REPORT, content)  # last, so that damaged records leave the old one
    return content


def temporary_folder(tidy: ExitStack) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="proattention-"))
    tidy.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _fill(store: Store, task: Task, ray: str | None, progress: Progress) -> Record:
    """Do the work that the store lacks, and say what that took."""
    missing, meter = store.missing(), Meter()
    resumed = task.count - len(missing)
    if resumed:
        progress.say(f"Resuming: {resumed:,} of {task.count:,} {task.noun} are done.")
    cases = (task.case(int(position)) for position in missing)

    def tick() -> None:
        progress.advance(0, meter.queries + meter.further_queries)

    def records() -> Generator[Any, None, None]:
        if ray is None or resumed == task.count:
            yield from task.executor(cases, task.window, meter, tick)
        else:
            yield from run_on_cluster(ray, task, cases, meter, progress.say)

    with progress.counting(resumed, task.count, task.noun), closing(records()) as finished:
        for record in finished:
            store.add(record)
            progress.advance(1, meter.queries + meter.further_queries)
    return asdict(meter) | {"examples_resumed": resumed}


def _summarise(task: Task, folder: Path) -> Summary:
    summary = task.summarise(partial(read_records, folder, task.stores))
    for verdict in summary.verdicts:  # so that none can be quoted without this label
        if verdict.defence in task.swapped:
            verdict.caveats.append(Finding("swapped_in"))
    summary.findings += task.findings  # what the run found comes first
    return summary
