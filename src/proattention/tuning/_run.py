"""A whole run: fit, choose, save the settings, and measure them on the held-out rows."""

import json
import pkgutil
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from .._config import FILE_NAME, Config
from .._penalties import Huber
from .._reports.findings import Finding
from .._reports.records import PAGE, RECORDS, REPORT, RUN, SPREADSHEET, UNITS
from .._reports.sentences import sentence
from .._runs.folder import Checkpoint, blaming, claimed, damaged, read_checkpoint, write_checkpoint
from .._runs.progress import Progress
from .._runs.request import Request
from .._runs.runner import run_task, temporary_folder
from .._runs.task import Meter, Task
from .._support.errors import InputError
from .._support.files import MALFORMED, Record, write_json
from .._support.kinds import GRAPHS, IMAGES, TEXT
from .._tasks.registry import open_task, recognise
from .._tasks.text.task import TextTask
from ..defences._attention import ProAttention
from ..defences._protocol import check_inputs
from ..defences._registry import DefenceChoice, stack_from_json
from ..defences._repair.defence import FILE_NAME as REPAIR_FILE
from ..defences._repair.defence import Repair
from . import _method
from ._optimiser import Optimiser
from ._outcome import TunedConfig, TunedRepair, conclude, revise
from ._parameters import Parameters
from ._problem import Goal, Problem, Setting
from ._repair import RepairSearch
from ._selection import Selection, import_optuna

FORMAT = 1
WORK, STATE, CHOICE = "tuning", "state.safetensors", "choice.json"
PLAIN_ATTENTION = Config(Huber(), steps=0)
# Each is imported on demand, as it may need an extra.
PROBLEMS = {
    TEXT: "_text:TextProblem",
    IMAGES: "_images:ImageProblem",
    GRAPHS: "_graphs:GraphProblem",
}


@dataclass(frozen=True)
class Folder:
    work: Path

    def keep(self, state: Checkpoint) -> None:
        position = {"format": FORMAT} | state.position
        write_checkpoint(self.work / STATE, Checkpoint(position, state.tensors))

    def state(self) -> Checkpoint | None:
        if (state := read_checkpoint(self.work / STATE)) is not None:
            _check_format(self.work / STATE, state.position)
        return state

    def keep_choice(self, choice: Record) -> None:
        write_json(self.work / CHOICE, {"format": FORMAT} | choice)

    def choice(self) -> Record | None:
        if not (path := self.work / CHOICE).exists():
            return None
        try:
            choice = dict(json.loads(path.read_bytes()))
        except MALFORMED as error:
            raise damaged(path) from error
        _check_format(path, choice)
        try:  # each part that the rest of the run reads
            conclude(_settings_in(choice), tuning := choice["tuning"], None, None)
            _ = range(tuning["rows"]["held_out"]), tuning["max_clean_loss"] + 0.0
            _ = json.dumps(tuning, allow_nan=False), tuning["attacker"].strip()
        except MALFORMED as error:
            raise damaged(path) from error
        return choice


def _settings_in(choice: Record) -> Any:
    is_repair = choice["config"].get("name") == Repair.name
    return (
        stack_from_json([choice["config"]])[0] if is_repair else Config.from_dict(choice["config"])
    )


@contextmanager
def open_folder(out: Path, identity: Record, models: Record) -> Iterator[Folder]:
    """Whatever would stop the run at its end is refused now."""
    if not (out / WORK / CHOICE).exists():
        for name in (FILE_NAME, REPAIR_FILE, RUN, RECORDS, UNITS, REPORT, PAGE, SPREADSHEET):
            if (out / name).exists():
                raise InputError(f"{out} already holds a {name}; choose another output folder")
    with claimed(out / WORK, identity, models):
        yield Folder(out / WORK)


def _check_format(path: Path, record: Record) -> None:
    if (version := record.get("format")) != FORMAT:
        raise InputError(f"{path} is in format {version}; this release resumes format {FORMAT}")


def run(
    request: Request, goal: Goal, report: bool, ray: str | None, shown: bool
) -> TunedConfig | TunedRepair:
    kind = recognise(request.model, request.data, request.attacks)
    if kind not in PROBLEMS:
        raise InputError(
            "tune is for classifiers of texts, images and graphs, and cannot tune a model that "
            "generates text. Use evaluate to compare settings for it."
        )
    if not (repair := _repair_to_fit(request, goal, kind)):
        import_optuna()
        goal = replace(goal, parameters=_method.USUAL_PARAMETERS[kind])
    problem_type = pkgutil.resolve_name(f"{__package__}.{PROBLEMS[kind]}")
    request = replace(request, defence=DefenceChoice.of(repair or PLAIN_ATTENTION))
    request = problem_type.prepare(request, goal)
    setting = Setting(ray, Meter(), Progress(shown))
    with ExitStack() as tidy, torch.inference_mode(False):
        out = request.out or temporary_folder(tidy)
        tuned = _run_in(out, replace(request, out=out), problem_type, repair, goal, setting, report)
        if tuned.report is not None:  # it reads its examples from there
            weakref.finalize(tuned.report, tidy.pop_all().close)
    return tuned


def _repair_to_fit(request: Request, goal: Goal, kind: str) -> Repair | None:
    stack = request.defence.resolve()
    if stack == [ProAttention()]:
        return None
    if len(stack) != 1 or not isinstance(stack[0], Repair):
        raise InputError("tune fits one defence: attention, with no settings, or repair")
    check_inputs(stack, kind)
    if goal.descent_steps:
        raise InputError("repair is chosen and not fitted by descent, so give minutes instead")
    return stack[0]


def _run_in(
    out: Path,
    request: Request,
    problem_type: type[Problem],
    repair: Repair | None,
    goal: Goal,
    setting: Setting,
    report: bool,
) -> TunedConfig | TunedRepair:
    with ExitStack() as held:
        with open_task(request) as task:
            if not task.settings["attacks"]:
                raise InputError("tuning needs an attack to tune against, so not 'none'")
            if isinstance(task, TextTask) and not task.is_tunable:
                raise InputError(
                    "tune needs a Hugging Face model that picks one class for each text. evaluate "
                    "measures a defence on this one."
                )
            problem: Any = (
                RepairSearch(cast(TextTask, task), repair, goal, setting) if repair
                else problem_type(task, goal, setting)
            )  # fmt: skip
            identity = {"command": "tune"} | task.identity | goal.to_dict()
            folder = held.enter_context(open_folder(out, identity, task.contents()))
            choose = _choose_repair if repair else _choose
            with blaming(state := folder.work / STATE, state.exists()):
                choice = folder.choice() or choose(problem, task, goal, setting, folder)
            network, used = None if repair else problem.network, problem.used
            del problem, task  # they hold copies of the model
        config, tuning = _settings_in(choice), choice["tuning"]
        _save_unless_edited(config, out / (REPAIR_FILE if repair else FILE_NAME))
        if not report:
            return conclude(config, tuning, None, network)
        setting.progress.say("Measuring the settings on the held-out rows, attacked anew.")
        closing_run = replace(
            request, defence=DefenceChoice.of(config), limit=tuning["rows"]["held_out"]
        )
        with open_task(closing_run) as task:
            if not used.isdisjoint(problem_type.row_keys(task)):
                raise InputError(
                    "the data changed during the run, so the report would include rows that the "
                    "settings were fitted to. Put it back as it was, and run the same call again."
                )
            task.settings["tuning"] = tuning
            found = run_task(task, out, setting.ray, setting.progress, partial(revise, tuning))
        return conclude(config, tuning, found, network)


def _save_unless_edited(settings: Config | Repair, path: Path) -> None:
    if path.exists() and type(settings).load(path).to_dict() != settings.to_dict():
        raise InputError(
            f"{path} was edited after tuning, and is left as it is. Move it away to get the tuned "
            "settings back, or measure it with proattention evaluate."
        )
    settings.save(path)


def _choose_repair(
    problem: Any, task: Task, goal: Goal, setting: Setting, folder: Folder
) -> Record:
    for note in _notes(task.notes, problem.counts):
        setting.progress.say(sentence(note))
    repair, tuning = problem.run(folder.state(), folder.keep)
    folder.keep_choice(record := {"config": repair.to_dict(), "tuning": goal.to_dict() | tuning})
    return record


def _choose(problem: Problem, task: Task, goal: Goal, setting: Setting, folder: Folder) -> Record:
    say = setting.progress.say
    for note in _notes(task.notes, problem.counts):
        say(sentence(note))
    parameters = Parameters(problem, goal.parameters)
    optimiser = Optimiser(problem, parameters, goal, setting)
    if (saved := folder.state()) is not None:
        try:
            optimiser.load(saved)
        except RuntimeError as error:  # a tensor of another shape
            raise damaged(folder.work / STATE) from error
        say(f"Resuming: {optimiser.done:.0%} of the fitting is done.")
    with closing(problem):
        optimiser.run(folder.keep)
    config, validation, start = PLAIN_ATTENTION, None, time.monotonic()
    if optimiser.snapshots:
        say("Choosing among the fitted settings on the validation rows.")
        selection = Selection(problem, parameters, optimiser.snapshots, goal, setting)
        chosen, validation = selection.run(_method.FIXED.get(task.name, ()))
        config = chosen or config
    tuning = goal.to_dict() | {
        "knobs": parameters.names,
        "rows": problem.counts,
        "steps_taken": optimiser.step,
        "seconds": round(optimiser.seconds + time.monotonic() - start, 1),
        "validation": validation,
        "chosen": config is not PLAIN_ATTENTION,
    }
    folder.keep_choice(record := {"config": config.to_dict(), "tuning": tuning})
    return record


def _notes(notes: Sequence[Finding], counts: Record) -> list[Finding]:
    """The task's own, less those about its stand-in defence and its sample."""
    misleading = ("defence", "defence_with_back_end", "sample")
    kept = [note for note in notes if note.code not in misleading]
    repeats = [Finding("duplicates", count=counts["duplicates"])] * bool(counts["duplicates"])
    return [*kept, Finding("tuning_rows", **counts), *repeats]
