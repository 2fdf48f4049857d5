"""The text tables' models and tuned settings. Each is made once, and shared by the cells."""

import json
import string
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch

import proattention as pa
from proattention._loading.models import open_classifier
from proattention.attacks.text import Recipe

from ..tuning.setups import LIMITS, SENTIMENT, typos_and_neighbours
from .tasks import MADE_UP_WORDS, SENTIMENTS, TASKS, THREE_WAY, rows_of

PAPERS_MCP = pa.Config(pa.MCP(gamma=4), steps=3)
SENTIMENT_SETTINGS = Path(__file__).parents[1] / "tuning" / "results" / "sst2-settings.json"
MIXED_ATTACK = Recipe(
    "typos-and-neighbours", [typos_and_neighbours], protected=(), keep_premise=True
)


class Backbone(NamedTuple):
    title: str
    source: str
    family: str
    rate: float
    rows: int = 8000  # the most to train on at the quick size
    layers: int | None = None  # if set, only the first ones are kept


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NLI_MINILM = "cross-encoder/nli-MiniLM2-L6-H768"
BACKBONES = {
    "minilm-l3": Backbone("MiniLM-L3", MINILM, "bert", 2e-4, layers=3),
    "minilm-l6": Backbone("MiniLM-L6", MINILM, "bert", 1e-4, rows=16_000),
    "distilbert": Backbone("DistilBERT", "distilbert/distilbert-base-uncased", "distilbert", 5e-5),
    "bert": Backbone("BERT", "google-bert/bert-base-uncased", "bert", 3e-5, rows=30_000),
}  # fmt: skip


class Weights(NamedTuple):
    """A classifier's folder or Hub name, and how it came about."""

    source: object
    about: dict
    max_length: int | None = None  # if set, it reads only this many tokens


def training_rows(job, task, seed):
    rows = rows_of(job, task).train
    # Made-up rows take the labels in turn, so that even the first few have them all.
    return rows if job.size == "tiny" else Random(seed).sample(rows, len(rows))


def trained(job, name, source, rows, about, **options):
    """`pa.train` with these options, in a folder that is known by `name`."""
    options = {"held_out": 0, "device": job.device, "progress": False} | options
    folder = job.shared(f"models/{name}", lambda out: pa.train(source, rows, out, **options))
    schedule = {key: options[key] for key in ("epochs", "learning_rate", "seed")}
    about = about | {"rows": len(rows)} | schedule
    return Weights(folder, about)


def fine_tuned(job, backbone, task, seed=0, most_rows=None):
    """Trained on the first of `training_rows`. SST-2 has a public DistilBERT instead."""
    title, source, family, rate, quick_rows, layers = BACKBONES[backbone]
    if task == "sst2":
        source = tiny_model(job, family) if job.size == "tiny" else SENTIMENT
        return Weights(source, {"model": title, "source": SENTIMENT})
    rows = training_rows(job, task, seed)[: most_rows or job.pick(8, quick_rows, 120_000)]
    start = tiny_model(job, family) if job.size == "tiny" else _first_layers(job, source, layers)
    return trained(
        job, f"{task}-{backbone}-{len(rows)}-rows-seed-{seed}", start, rows,
        {"model": title, "source": source}, new_head=True, learning_rate=rate, seed=seed,
        epochs=job.pick(1, TASKS[task].epochs, 3),
    )  # fmt: skip


def entailment_model(job):
    source = tiny_model(job, "roberta", THREE_WAY) if job.size == "tiny" else NLI_MINILM
    return Weights(source, {"model": "NLI MiniLM", "source": NLI_MINILM})


def _first_layers(job, source, layers):
    def make(out):
        from transformers import AutoModel, AutoTokenizer

        AutoModel.from_pretrained(source, num_hidden_layers=layers).save_pretrained(out)
        AutoTokenizer.from_pretrained(source).save_pretrained(out)

    return job.shared(f"models/{Path(source).name}-first-{layers}", make) if layers else source


def tuned(job, weights, task, minutes):
    """Settings fitted on rows that neither the training nor any test uses, and how that went."""
    if weights.source == SENTIMENT:  # tuning/fit.py has fitted these on the same rows
        return pa.Config.load(SENTIMENT_SETTINGS), {"chosen": True, "bundled": True}

    def tune(out):
        length = {"descent_steps": 1} if job.size == "tiny" else {"minutes": minutes}
        pa.tune(
            weights.source, rows_of(job, task).tune, MIXED_ATTACK, limits=LIMITS, holdout=1,
            report=False, out=out, device=job.device, progress=False,
            max_length=weights.max_length, **length,
        )  # fmt: skip

    folder = job.shared(f"settings/{weights.source.name}", tune)
    tuning = json.loads((folder / "tuning" / "choice.json").read_text())["tuning"]
    about = {key: tuning[key] for key in ("chosen", "minutes", "steps_taken", "validation")}
    return pa.Config.load(folder), about


def opened(job, weights, defence=None):
    """The model and its tokenizer."""
    model, tokenizer = open_classifier(weights.source, None)
    model = pa.restore(model)
    return (model if defence is None else pa.robustify(model, defence)), tokenizer


def tiny_model(job, family, labels=SENTIMENTS):
    """A folder with a random three-layer model of this family."""

    def make(out):
        from transformers import AutoConfig, AutoModelForSequenceClassification, BertTokenizer

        letters = [*string.ascii_lowercase, *(f"##{each}" for each in string.ascii_lowercase)]
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *MADE_UP_WORDS, *letters]
        tokenizer = BertTokenizer({token: i for i, token in enumerate(tokens)}, model_max_length=96)
        config = AutoConfig.for_model(
            family, vocab_size=len(tokens), hidden_size=16, num_hidden_layers=3, pad_token_id=0,
            num_attention_heads=2, intermediate_size=32, hidden_dim=32, initializer_range=0.5,
            id2label=dict(enumerate(labels)),
        )  # fmt: skip
        torch.manual_seed(0)
        AutoModelForSequenceClassification.from_config(config).save_pretrained(out)
        tokenizer.save_pretrained(out)

    return job.shared(f"models/tiny-{family}-{len(labels)}-classes", make)
