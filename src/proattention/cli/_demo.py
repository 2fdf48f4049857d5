"""`proattention demo`."""

from functools import partial
from importlib.resources import as_file, files

import typer

from ..attacks.text import Limits
from ..evaluation import evaluate
from ._evaluate import Device, Limit, Out, Seed
from ._output import show_run

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROWS = 50
INTRODUCTION = f"""\
Model: {MODEL} (a 270 MB download, once)
Data: review sentences from UCI Sentiment Labelled Sentences (Kotzias et al. 2015, CC BY 4.0)
An attacker puts typos in up to 15% of the words, against the plain model and the defended one.
"""


def demo(limit: Limit = ROWS, seed: Seed = 0, out: Out = None, device: Device = None) -> None:
    """Defend a sentiment model, attack it on 50 bundled reviews, and print what that shows."""
    typer.echo(INTRODUCTION, err=True)
    limits = Limits(max_words_changed=0.15)
    with as_file(files(__package__) / "bundled" / "reviews.tsv") as data:
        run = partial(evaluate, MODEL, data, limits=limits, limit=limit, seed=seed, device=device)
        show_run(partial(run, out=out), out)
