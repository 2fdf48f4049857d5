"""One small run of each kind. A release's archive holds their inputs and what they stored.

Later releases repeat these calls on those folders, so add runs and never change one.
"""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import pytest
import torch

import proattention as pa
from proattention.tuning import _method
from proattention.tuning import _optimiser as _descent
from tests.evaluation import fakes
from tests.evaluation.image.fakes import write_folders
from tests.evaluation.llm import generators
from tests.training.samples import bert, interrupt_after, train
from tests.tuning import planted

FOLDER = Path(__file__).parent
DEFENCE = pa.Config(
    pa.MCP(gamma=[2, 4]), steps=2, step_size=0.5, temperature=[1, 2], output_gain=1.5, damping=0.25,
    overrides={1: {"penalty": ["l1", pa.HuberMCP(0.5, 3)], "steps": 1}},
)  # fmt: skip
TOKENS = torch.tensor([[2, 5, 15, 9, 19, 3]])
DATA = "reviews.jsonl"

_evaluate = partial(pa.evaluate, penalty="mcp", progress=False)
_chat = partial(_evaluate, "generator", **generators.BRIEF)
EVALUATIONS = {
    "text": lambda out: _evaluate(
        "classifier", DATA, limits=planted.ONE_WORD, baselines="scrambled", limit=4, out=out
    ),
    "images": lambda out: _evaluate(
        planted.Twitchy(), "photos", label_map="red=0,green=1,blue=2", epsilon="4/255",
        attack_steps=2, max_queries=4, limit=2, out=out,
    ),
    "graph": lambda out: _evaluate(planted.graph_model(), planted.graph(), attack_steps=2, out=out),
    "instruction": lambda out: _chat(DATA, "typos", search_rows=2, limit=2, out=out),
    "rules": lambda out: _chat("canary", "replay", suffixes=["please"], limit=2, out=out),
}  # fmt: skip


def tune(out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_method, "TRIALS", 1)
        patch.setattr(_method, "FINALISTS", 1)
        options |= {"limits": planted.ONE_WORD, "descent_steps": 3, "holdout": 4, "out": out}
        return planted.quietly("classifier", DATA, **options)


def train_defended(out, **options):
    attack = {"method": "ta-vat", "attacks": "typos", "attack_rows": 4, "epochs": 2}
    return train("defended", out, DATA, checkpoint_minutes=0, **attack, **options)


def logits(model):
    return model.eval()(TOKENS).logits[0].tolist()


def write(archive):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs()
        for name, run in EVALUATIONS.items():
            run(name)
        tune("tuned")
        train_defended("trained")
        train("classifier", "rival", DATA, attention="linear")
        _write_stopped_runs()
        answers = {name: logits(pa.load(name)) for name in ("defended", "trained", "rival")}
        Path("logits.json").write_text(json.dumps(answers))
        for page in Path().rglob("report.html"):  # large, and written afresh by every run
            page.unlink()
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)


def _write_inputs():
    DEFENCE.save("proattention.json")
    fakes.save(pa.robustify(bert(num_hidden_layers=2), DEFENCE), "defended")
    fakes.save(planted.classifier(), "classifier")
    rows = ({"text": text, "label": label} for text, label in planted.reviews(20))
    Path(DATA).write_text("\n".join(map(json.dumps, rows)))
    write_folders(Path("photos"))
    generators.generator("llama", max_position_embeddings=2048).save_pretrained("generator")
    generators.tokenizer(generators.TEMPLATE).save_pretrained("generator")


def _write_stopped_runs():
    take_step = _descent.Descent._take_step

    def stop_at_the_second(descent):
        if descent.step:
            raise KeyboardInterrupt
        return take_step(descent)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_descent, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(_descent.Descent, "_take_step", stop_at_the_second)
        interrupt_after(patch, 5)
        for run in (partial(tune, "tuning-stopped"), partial(train_defended, "training-stopped")):
            with suppress(KeyboardInterrupt):
                run()
