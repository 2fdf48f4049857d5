"""Sentiment, entailment and AdvGLUE."""

from functools import partial

from . import plug_in, show
from .comparison import ATTACKS, MCP, compare, conditions
from .frame import Cell
from .tasks import TASKS
from .text_models import BACKBONES, entailment_model

# The task, the model, and whether the quick size measures it.
CELLS = (
    ("sst2", "distilbert", True),
    ("imdb", "minilm-l3", True),
    ("imdb", "bert", False),
    ("rte", "bert", False),
    ("advglue-sst2", "distilbert", True),
    ("advglue-rte", "bert", False),
)
# The tasks of the public entailment model, which is not tuned, by the names of their cells.
ENTAILMENT_CELLS = {
    f"{task}-nli-minilm": task
    for task in ("mnli", "rte", "advglue-mnli", "advglue-mnli-mm", "advglue-rte")
}
ATTACKED = {"clean": "clean", "transfer": "transfer", "direct": "direct", "worst": "**worst**"}
AS_IT_IS = {"clean": "its own attacks"}


def attacks_on(job, task):
    return [] if TASKS[task].subset else job.pick(["textfooler"], ["textfooler"], list(ATTACKS))


def measure(job, task, backbone):
    attacks, source = attacks_on(job, task), TASKS[task].subset
    return plug_in.measure(job, backbone, task, attacks, minutes=3, trained_on=source)


def measure_entailment(job, task):
    attacks = attacks_on(job, task)
    rows = plug_in.scored_rows(job, task, attacks)
    return compare(job, entailment_model(job), rows, attacks or "none")


def cells(size):
    return [
        Cell(f"{task}-{backbone}", partial(measure, task=task, backbone=backbone), quick)
        for task, backbone, quick in CELLS
    ] + [
        Cell(name, partial(measure_entailment, task=task))
        for name, task in ENTAILMENT_CELLS.items()
    ]


def render(results):
    entailment = {name: each for name, each in results.items() if name in ENTAILMENT_CELLS}
    others = {name: each for name, each in results.items() if name not in entailment}
    return {"other-tasks": _tuned_table(others), "entailment": _entailment_table(entailment)}


def _measures_of(task):
    return AS_IT_IS if TASKS[task].subset else ATTACKED


def _tuned_table(results):
    rows = []
    for task, backbone, _ in CELLS:
        title = f"{TASKS[task].title}, {BACKBONES[backbone].title}"
        rows += plug_in.lines(title, results.get(f"{task}-{backbone}"), _measures_of(task))
    return f"{show.table(['Task', *plug_in.HEADER], rows)}\n\n{plug_in.tuning_notes(results)}"


def _entailment_table(results):
    rows = []
    for name, task in ENTAILMENT_CELLS.items():
        rows += plug_in.lines(TASKS[task].title, results.get(name), _measures_of(task), [MCP])
    return f"{show.table(['Task', *plug_in.UNTUNED_HEADER], rows)}\n\n{conditions(results)}"
