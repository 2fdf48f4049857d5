"""Turn a table into one run of `evaluate` for each model and attack, check them, and run them."""

import inspect
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .._loading.adapters import config_of_saved
from .._reports.records import REPORT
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
    names = Counter(map(_folder_name, set(models)))
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"two models would share the folder {twice[0]}; rename one of them")
    if "data" not in given:
        reading = {key: given.pop(key, value) for key, value in table.reading.items()}
        try:
            given |= replace(table, reading=reading).own_data()
        except InputError as error:
            raise _not_ready([str(error)]) from error
    shared = table.arguments | given
    return [
        PlannedRun(model, each, shared | {"out": out / _folder_name(model) / _folder_name(each)})
        for model in dict.fromkeys(models)
        for each in dict.fromkeys(attacks)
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
        if os.path.isdir(run.folder):  # noqa: PTH112 (Path's raises where we may not look)
            with claimed(run.folder, task.identity, task.contents()):
                pass  # it raises if the folder holds a run with other settings


def _not_ready(problems: Sequence[str]) -> InputError:
    listed = "".join(f"\n- {problem}" for problem in dict.fromkeys(problems))
    return InputError(
        f"nothing was measured, because of this:{listed}\n"
        "--model, --data and --out choose your own checkpoint, data and output folder."
    )


def measure(runs: Sequence[PlannedRun], progress: Progress) -> Iterator[FinishedRun]:
    for number, run in enumerate(runs, 1):
        progress.say(f"Run {number} of {len(runs)}: {run.model}, attack {run.attack}")
        was_finished = os.path.isfile(run.folder / REPORT)  # noqa: PTH113
        report = evaluate(run.model, attacks=[run.attack], **run.arguments).to_dict()
        is_stored = was_finished and report["timing"]["examples_resumed"]
        yield FinishedRun(_type_of(run.model), report, run.folder if is_stored else None)


def _type_of(model: str) -> str:
    if model.lower() in GRAPH_MODELS:
        return model.lower()
    try:
        return str(config_of_saved(expanded(model)).get("model_type"))
    except InputError:  # a function, for example
        return ""
