"""`proattention demo`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from .._config import Config
from .._penalties import MCP
from ..attacks.text import Limits
from ..evaluation import evaluate
from ._options import flags
from ._output import show_run

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
INTRODUCTION = f"""\
Model: {MODEL} (a 270 MB download, once)
Data: review sentences from UCI Sentiment Labelled Sentences (Kotzias et al. 2015, CC BY 4.0)
An attacker puts typos in up to 15% of the words, against three versions of the model: plain;
robust, with settings that `tune` fitted to other data and another attack; and the paper's MCP.
"""
IMAGE_MODEL = "google/vit-base-patch16-224"
IMAGE_INTRODUCTION = f"""\
Model: {IMAGE_MODEL} (a 350 MB download, once)
Data: eight Flickr photos (CC BY 2.0), whose authors are named in {{credits}}
An attacker shifts each pixel by up to 1 or 4 of its 255 levels. On a CPU this takes minutes.
"""


@flags(lambda limit, seed, out, device: None)
def demo(
    images: Annotated[
        bool, typer.Option("--images", help="Attack a vision transformer on 8 photos instead.")
    ] = False,
    **given: Any,
) -> None:
    """Defend a sentiment model, attack it on bundled reviews, and print what that shows."""
    run, out = partial(evaluate, **given), given.get("out")
    bundled = Path(__file__).with_name("bundled")
    if images:
        photos = bundled / "photos.csv"
        typer.echo(IMAGE_INTRODUCTION.format(credits=photos), err=True)
        show_run(partial(run, IMAGE_MODEL, photos, epsilon=["1/255", "4/255"]), out)
    else:
        typer.echo(INTRODUCTION, err=True)
        limits = Limits(max_words_changed=0.15)
        tuned, paper = Config.load(bundled / "tuned.json"), {"paper": MCP(gamma=4)}
        run = partial(run, penalty=tuned, baselines=paper, limits=limits)
        show_run(partial(run, MODEL, bundled / "reviews.tsv"), out)
