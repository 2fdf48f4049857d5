"""Plain, the paper's MCP and tuned settings on one set of weights, for several small models."""

from functools import partial

from . import show
from .comparison import ATTACKS, MCP, PLAIN, compare, with_gain
from .frame import Cell
from .tasks import TASKS, rows_of
from .text_models import BACKBONES, fine_tuned, tuned

TUNED = "tuned"
# The task, the model, the attacks, and the minutes of tuning at the quick size.
CELLS = (
    ("ag-news", "minilm-l6", ATTACKS, 12),
    ("sst2", "distilbert", ["textfooler"], 3),
    ("imdb", "minilm-l3", ["textfooler"], 3),
    ("advglue-sst2", "distilbert", [], 3),
)


def measure(job, task, backbone, attacks, minutes):
    trained_on = TASKS[task].subset or task
    weights = fine_tuned(job, backbone, trained_on)
    rows = rows_of(job, task).test[: job.pick(4, 100, 1000) if attacks else None]
    tuning = tuned(job, weights, trained_on, job.pick(None, minutes, 15))
    return compare_tuned(job, weights, tuning, rows, list(attacks) or "none")


def compare_tuned(job, weights, tuning, rows, attacks, others=None, limits=None):
    """With what `tuned` returned beside the others. If that is the plain model, it runs once."""
    config, about = tuning
    baselines = (others or {}) | ({TUNED: config} if about["chosen"] else {})
    result = compare(job, weights, rows, attacks, baselines, limits)
    result["right"].setdefault(TUNED, result["right"][PLAIN])
    result["setup"]["tuning"] = about
    return result


def cells(size):
    return [
        Cell(f"{task}-{name}", partial(measure, task=task, backbone=name, attacks=x, minutes=time))
        for task, name, x, time in CELLS
    ]


def render(results):
    parts = []
    for task, backbone, attacks, _ in CELLS:
        result = results[f"{task}-{backbone}"]
        models = {PLAIN: "Plain", MCP: "MCP"}
        models |= {TUNED: "Tuned"} if result["setup"]["tuning"]["chosen"] else {}
        rows = [
            [title, *(with_gain(result["right"], name, key) for name in models)]
            for key, title in _measures(attacks).items()
        ]
        title = f"{TASKS[task].title}, {BACKBONES[backbone].title}, n = {result['n']}"
        parts.append(show.table([title, *models.values()], rows))
    return {"other-tasks": "\n\n".join(parts)}


def _measures(attacks):
    if not attacks:
        return {"clean": "its own attacked texts"}
    several = len(attacks) > 1
    together = "all together" if several else attacks[0]
    direct = {name: f"{name}, direct" for name in attacks}
    pooled = {key: together + show.ATTACKERS[key] for key in ("transfer", "worst")}
    return {"clean": "no attack"} | direct | pooled
