"""What the tuner found on AG News, by its own validation rows."""

from functools import partial

from proattention._reports.intervals import wilson

from . import show
from .frame import Cell
from .text_models import BACKBONES, fine_tuned, tuned

TASK, MINUTES = "ag-news", {"distilbert": 36, "minilm-l6": 12}  # at the quick size
HEADER = ("Validation accuracy in %", "Minutes", "Steps", "Clean", "Attacked", "Chosen")


def measure(job, backbone):
    weights = fine_tuned(job, backbone, TASK)
    _, tuning = tuned(job, weights, TASK, job.pick(None, MINUTES[backbone], 15))
    return {"setup": {"weights": weights.about, "tuning": tuning}}


def cells(size):
    return [Cell(name, partial(measure, backbone=name)) for name in MINUTES]


def render(results):
    rows = [[BACKBONES[name].title, *_figures(results[name])] for name in MINUTES]
    return {"tuning": show.table(HEADER, rows)}


def _figures(result):
    tuning = result["setup"]["tuning"]
    found = tuning["validation"]
    changes = [
        f"{_share(found['plain'][key], n)}, then {_share(found['best'][key], n)}, n = {n}"
        for key, n in (("clean", found["rows"]), ("attacked", found["attacked"]))
    ]
    outcome = "the fitted settings" if tuning["chosen"] else "plain attention"
    return [f"{tuning['minutes'] or 0:g}", tuning["steps_taken"], *changes, outcome]


def _share(accuracy, n):
    return show.percent(accuracy, *wilson(round(accuracy * n), n))
