"""Turn a table into one run of `evaluate` for each model and attack, check them, and run them."""

import inspect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._loading.adapters import config_of_saved
from .._reports.records import REPORT, RUN
from .._reports.report import Report
from .._runs.folder import claimed
from .._runs.progress import Progress
from .._runs.request import read_request
from .._support.errors import InputError
from .._support.files import Record, expanded
from .._tasks.registry import GRAPH_MODELS, open_task
from ..evaluation import evaluate
from .tables import PaperTable


class PlannedRun(NamedTuple):
    model: str
    attack: str
    arguments: Record

    @property
    def folder(self) -> Path:
        return self.arguments["out"]


class FinishedRun(NamedTuple):
    model_type: str  # which of the paper's models it stands beside
    report: Record
    stored_in: Path | None = None  # if it was read from there, and not measured now


def plan(table: PaperTable, out: Path, given: Record) -> list[PlannedRun]:
    """`given` has the arguments that take the place of the table's own."""
    given = dict(given)
    models, attacks = given.pop("models", table.models), given.pop("attacks", table.attacks)
    try:
        shared = table.arguments | ({} if "data" in given else table.own_data()) | given
    except InputError as error:
        raise _not_ready([str(error)]) from error
    return [
        PlannedRun(
            model, attack, shared | {"out": out / _folder_name(model) / _folder_name(attack)}
        )
        for model in dict.fromkeys(models)
        for attack in dict.fromkeys(attacks)
    ]


def _folder_name(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[-100:] or "model"


def check(runs: Sequence[PlannedRun], progress: Progress) -> None:
    """Open every run as `evaluate` will, so that none fails for a missing part hours later."""
    problems: list[str] = []
    with progress.counting(0, len(runs), "runs checked"):
        for run in runs:
            try:
                _open(run)
            except InputError as error:
                problems.append(str(error))
            progress.advance(1, 0)
    if problems:
        raise _not_ready(problems)


def _open(run: PlannedRun) -> None:
    call = inspect.signature(evaluate).bind(run.model, attacks=[run.attack], **run.arguments)
    call.apply_defaults()
    with open_task(read_request(evaluate, call.arguments)) as task:
        if (run.folder / RUN).exists():  # it may hold a run with other settings
            with claimed(run.folder, task.identity, task.contents()):
                pass


def _not_ready(problems: Sequence[str]) -> InputError:
    listed = "".join(f"\n- {problem}" for problem in dict.fromkeys(problems))
    return InputError(
        f"nothing was measured, because of this:{listed}\n"
        "--model, --data and --out choose your own checkpoint, data and output folder."
    )


def measure(runs: Sequence[PlannedRun], progress: Progress) -> Iterator[FinishedRun]:
    for number, run in enumerate(runs, 1):
        progress.say(f"Run {number} of {len(runs)}: {run.model}, attack {run.attack}")
        if is_stored := (run.folder / REPORT).exists():
            report = Report.load(run.folder)
        else:
            report = evaluate(run.model, attacks=[run.attack], **run.arguments)
        yield FinishedRun(_type_of(run.model), report.to_dict(), run.folder if is_stored else None)


def _type_of(model: str) -> str:
    if model.lower() in GRAPH_MODELS:
        return model.lower()
    try:
        return str(config_of_saved(expanded(model)).get("model_type"))
    except InputError:  # a function, for example
        return ""
