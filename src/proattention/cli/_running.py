"""What `evaluate`, `tune`, `train` and `explain` do. Each calls the function of its name."""

import os
import shlex
import warnings
from functools import partial
from typing import Any

import typer

from .. import evaluation, explanation, training, tuning
from .._adapters.layer import UndefendedWarning
from .._config import FILE_NAME
from .._reports.gate import Gate
from .._runs.folder import stored_stack
from .._support.errors import InputError
from .._support.printing import plain_text
from ..attacks._registry import NONE
from ..defences._registry import read_stack
from ..defences._repair.defence import FILE_NAME as REPAIR_FILE
from ..defences._repair.defence import Repair
from ..explanation._result import page_path
from ..tuning._outcome import CleanLossWarning
from ._output import GATE_MISSED, complain, open_console, resumable, show_run, stoppable


def evaluate(model: str, data: str | None, given: dict[str, Any]) -> None:
    demands = {name: given.pop(name, None) for name in ("fail_under", "require")}
    if (gate := Gate(**demands)) != Gate():
        gate.check_judgeable(attacked=_attacks(data, given), compared=_compares(given))
    report = show_run(partial(evaluation.evaluate, model, data, **given), given.get("out"))
    if missed := report.misses(**demands):
        complain(f"Failed: {' '.join(missed)}")
        raise typer.Exit(GATE_MISSED)


def _attacks(data: str | None, given: dict[str, Any]) -> bool:
    """Whether a run will attack, as far as is known before its model is loaded."""
    if "attacks" not in given:
        return data is not None
    return "attacked_column" in given or any(x.strip().lower() != NONE for x in given["attacks"])


def _compares(given: dict[str, Any]) -> bool:
    """Whether a run will have a second model. A resumed one keeps the defence that it had."""
    if given.keys() & {"against", "penalty", "steps", "step_size", "layers"}:
        return True
    stack = read_stack(given["defence"]) if "defence" in given else stored_stack(given.get("out"))
    return stack != []


def tune(model: str, data: str, given: dict[str, Any]) -> None:
    out = given["out"]
    with resumable(out), warnings.catch_warnings():
        for printed_below in (UndefendedWarning, CleanLossWarning):
            warnings.simplefilter("ignore", printed_below)
        tuned = tuning.tune(model, data, **given)
    console = open_console()
    if (measured := tuned.report) is None:
        console.print(plain_text(tuned.summary, "yellow"), soft_wrap=True)
    else:
        show_run(lambda: measured, out)
    name = REPAIR_FILE if isinstance(tuned, Repair) else FILE_NAME
    console.print(plain_text(f"The settings are in {out / name}."), soft_wrap=True)


def train(model: str, data: str, given: dict[str, Any]) -> None:
    with resumable(out := given["out"]):
        result = training.train(model, data, **given)
    if os.environ.get("RANK", "0") == "0":  # launchers number their processes there
        # A model that was given a new head has no original that answers the same question.
        compared = ["--defence", "none"] if result.settings["new_head"] else ["--against", model]
        command = shlex.join(["proattention", "evaluate", str(out), "DATA", *compared])
        next_step = (
            f"The model is in {out}. Its robustness is not measured yet. To measure it, run this "
            f"with rows that it was not trained on as DATA:\n  {command}"
        )
        console = open_console()
        console.print(plain_text(result), soft_wrap=True)
        console.print(plain_text(next_step, "dim"), soft_wrap=True)


def explain(model: str, example: list[str], given: dict[str, Any]) -> None:
    target, attacked = page_path(given.pop("out")), given.pop("attacked", None)
    with stoppable():
        inputs = _one_input(example), attacked and _one_input(attacked)
        found = explanation.explain(model, *inputs, **given)
    console = open_console()
    console.print(plain_text(found), soft_wrap=True)
    console.print(plain_text(f"\nOpen {found.save(target)}.", "dim"), soft_wrap=True)


def _one_input(parts: list[str]) -> str | tuple[str, ...]:
    if len(parts) > 2:
        raise InputError(f"got {len(parts)} texts, and an example has one or two: put it in quotes")
    return parts[0] if len(parts) == 1 else tuple(parts)
