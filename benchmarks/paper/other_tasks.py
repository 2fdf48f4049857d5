"""Sentiment, entailment and AdvGLUE."""

from functools import partial

from . import plug_in, show
from .contest import ATTACKS
from .frame import Cell
from .tasks import TASKS
from .text_models import BACKBONES

# The task, the model, and whether the quick size measures it.
CELLS = (
    ("sst2", "distilbert", True),
    ("imdb", "minilm-l3", True),
    ("imdb", "bert", False),
    ("rte", "bert", False),
    ("advglue-sst2", "distilbert", True),
    ("advglue-rte", "bert", False),
)
ATTACKED = {"clean": "clean", "transfer": "transfer", "direct": "direct", "worst": "**worst**"}
AS_IT_IS = {"clean": "its own attacks"}


def cells(size):
    def measure(job, task, backbone):
        source = TASKS[task].subset
        attacks = [] if source else job.pick(["textfooler"], ["textfooler"], list(ATTACKS))
        return plug_in.measure(job, backbone, task, attacks, minutes=3, trained_on=source)

    return [
        Cell(f"{task}-{backbone}", partial(measure, task=task, backbone=backbone), quick)
        for task, backbone, quick in CELLS
    ]


def render(results):
    rows = []
    for task, backbone, _ in CELLS:
        title = f"{TASKS[task].title}, {BACKBONES[backbone].title}"
        measures = AS_IT_IS if TASKS[task].subset else ATTACKED
        rows += plug_in.lines(title, results.get(f"{task}-{backbone}"), measures)
    table = show.table(["Task", *plug_in.HEADER], rows)
    return {"other-tasks": f"{table}\n\n{plug_in.tuning_notes(results)}"}
