"""`proattention evaluate`, `tune`, `train` and `explain`. Each calls the function of its name."""

import os
import shlex
import warnings
from functools import partial
from typing import Annotated, Any

import typer

from .. import evaluation, explanation, training, tuning
from .._adapters.layer import UndefendedWarning
from .._config import FILE_NAME
from .._support.errors import InputError
from .._support.printing import plain_text
from ..defences._repair.defence import FILE_NAME as REPAIR_FILE
from ..defences._repair.defence import Repair
from ..explanation._result import page_path
from ..tuning._outcome import CleanLossWarning
from ._options import flags
from ._output import open_console, resumable, show_run, stoppable

Labelled = Annotated[str, typer.Argument(help="Labelled data: a file, folder or Hub data set.")]


@flags(evaluation.evaluate)
def evaluate(
    model: Annotated[
        str, typer.Argument(help="A classifier or language model: a Hub name, a folder, or gat.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(help="A file, folder or Hub data set. A language model needs none."),
    ] = None,
    **given: Any,
) -> None:
    """Attack a model with and without a defence, and say whether it helps."""
    show_run(partial(evaluation.evaluate, model, data, **given), given.get("out"))


@flags(tuning.tune, required="out")
def tune(
    model: Annotated[str, typer.Argument(help="A classifier: a Hub name, a folder, or gat.")],
    data: Labelled,
    **given: Any,
) -> None:
    """Fit the defence's settings to a classifier, and measure them on rows that they never saw."""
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


@flags(training.train, required="out", without="beam_queries")
def train(
    model: Annotated[str, typer.Argument(help="A classifier or base model: a Hub name or folder.")],
    data: Labelled,
    **given: Any,
) -> None:
    """Fine-tune a classifier, plainly or adversarially, with or without the defence."""
    with resumable(out := given["out"]):
        result = training.train(model, data, **given)
    if os.environ.get("RANK", "0") == "0":  # launchers number their processes there
        next_step = (
            f"The model is in {out}. Its robustness is not measured yet: run "
            f"proattention evaluate {shlex.quote(str(out))} on rows that it was not trained on."
        )
        console = open_console()
        console.print(plain_text(result), soft_wrap=True)
        console.print(plain_text(next_step, "dim"), soft_wrap=True)


@flags(explanation.explain, "out")
def explain(
    model: Annotated[str, typer.Argument(help="A text or image classifier: a Hub name or folder.")],
    example: Annotated[
        list[str], typer.Argument(help="A text in quotes, two for a pair, or an image file.")
    ],
    **given: Any,
) -> None:
    """Write a page that shows what the defence does with an input and its attacked twin."""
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
