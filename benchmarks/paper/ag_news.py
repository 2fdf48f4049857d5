"""AG News under the paper's four attacks, with their published limits."""

from functools import partial

from . import plug_in, show
from .comparison import ATTACKS
from .frame import Cell
from .text_models import BACKBONES

MODELS = ("minilm-l6", "distilbert", "bert", "roberta", "albert")
MINUTES = dict.fromkeys(MODELS, 36) | {"minilm-l6": 12}  # of tuning, at the quick size
# The authors' protocol: 64 tokens of the whole text.
PROTOCOLS = {"bert": {"task": "ag-news-64-tokens"}}
MEASURES = {
    "clean": "clean",
    **{key: f"{name}, direct" for key, name in ATTACKS.items()},
    "transfer": "all four, transfer",
    "worst": "**all four, worst**",
}
# Plain and MCP, from Table 1 of arXiv 2410.23182.
PAPER = {
    ("distilbert", "textfooler"): (13.2, 29.3),
    ("bert", "clean"): (94.2, 93.2),
    ("bert", "textfooler"): (19.7, 39.2),
    ("bert", "textbugger"): (31.7, 48.3),
    ("bert", "deepwordbug"): (37.5, 51.8),
    ("bert", "pwws"): (43.1, 56.2),
    ("roberta", "textfooler"): (13.0, 24.4),
    ("albert", "textfooler"): (20.6, 48.9),
}


def measure(job, backbone):
    protocol = PROTOCOLS.get(backbone, {"task": "ag-news"})
    minutes = MINUTES[backbone]
    return plug_in.measure(job, backbone, attacks=list(ATTACKS), minutes=minutes, **protocol)


def cells(size):
    return [Cell(name, partial(measure, backbone=name), name == MODELS[0]) for name in MODELS]


def render(results):
    rows = []
    for model in MODELS:
        lines = plug_in.lines(BACKBONES[model].title, results.get(model), MEASURES)
        for key, line in zip(MEASURES, lines, strict=True):
            rows.append([*line, " to ".join(map(str, PAPER.get((model, key), ())))])
    header = ["Model", *plug_in.HEADER, "Paper: plain to MCP"]
    return {"ag-news": f"{show.table(header, rows)}\n\n{plug_in.tuning_notes(results)}"}
