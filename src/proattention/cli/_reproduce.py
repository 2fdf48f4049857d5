"""`proattention reproduce`."""

import re
from pathlib import Path
from typing import Any

from .._reports.table import new_table
from .._reproduction.figures import ModelTable, model_tables
from .._reproduction.runs import check, measure, plan
from .._reproduction.tables import table_named
from .._runs.options import flags_of
from .._runs.progress import Progress
from .._support.files import expanded, save_text
from .._support.printing import plain_text
from ._output import resumable, show

SUMMARY = "table.md"
LEGEND = (
    "Gains are in points over the plain model, and brackets hold 95% intervals. Transfer replays "
    "what fooled the plain model. Direct attacks each model itself, as the paper does. The worst "
    "case counts every input that any search of that attack found, and is the one to trust. A "
    "gain is spoiled if the defence wrecks the model's text."
)
SECOND_LINE = re.compile(r", (?=gain)| (?=\(the paper|plain \d)")  # to fit a terminal
WITHOUT_EFFECT = {"device", "batch_size", "ray"}  # on the figures


def show_reproduction(name: str, given: dict[str, Any]) -> None:
    table, progress = table_named(name), Progress(True)
    out = Path(expanded(given.pop("out", Path("runs", name))))
    notes = [LEGEND]
    effective = ((k, v) for k, v in given.items() if v and k not in WITHOUT_EFFECT)
    if changed := [flag for each in effective for flag in flags_of(*each)]:
        notes.append(f"These flags changed the table's own set-up: {', '.join(changed)}.")
    with resumable(out):
        runs, finished = plan(table, out, given), []
        progress.say("Checking that every model, the data and the attacks' resources are there.")
        check(runs, progress)
        for run in measure(runs, progress):
            finished.append(run)
            parts = [each.markdown() for each in model_tables(table, finished)]
            progress_note = f"{len(finished)} of {len(runs)} runs are finished."
            save_text(out / SUMMARY, "\n\n".join([*parts, *notes, progress_note]), "the table")
    for each in model_tables(table, finished):
        _show(each)
    where = f"This is saved as {out / SUMMARY}. Beside it, each run has its report and warnings."
    show(plain_text(" ".join([*notes, where]), "dim"))


def _show(table: ModelTable) -> None:
    shown = new_table(table.title, *table.header)
    for row in table.rows:
        shown.add_row(*(plain_text(SECOND_LINE.sub("\n", cell)) for cell in row))
    show("", shown)
    for note in [*table.notes, ""]:
        show(plain_text(note))
