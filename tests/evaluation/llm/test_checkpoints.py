"""Real language models with the default defence."""

import json
from dataclasses import replace
from functools import partial

import pytest
import torch

import proattention as pa
from benchmarks.llms.default import DECODERS, SENTENCE, shifts_left
from proattention._loading.models import open_generator
from proattention._models.batching import Batcher
from proattention._models.language import LanguageModel, Responder
from proattention._tasks.quality.check import on_text
from proattention._tasks.quality.data import read_passages
from proattention.defences._target import Target
from tests.adapters.models import close, differs
from tests.test_docs import fragment_in

CHAT, GPT2 = DECODERS
T5 = "google/flan-t5-small"
slow, hub = pytest.mark.slow, pytest.mark.hub


def defended(name):
    model, tokenizer = open_generator(name)
    return LanguageModel(pa.robustify(model), tokenizer, Batcher(8, model.device))


@pytest.fixture(
    scope="module", params=[pytest.param(CHAT, marks=hub), pytest.param(GPT2, marks=slow)]
)
def lm(request):
    return defended(request.param)


def test_the_default_suppresses_a_planted_value_in_every_layer(lm):
    shares = shifts_left(lm.model, lm.tokenizer(SENTENCE, return_tensors="pt"), 100)
    assert len(shares) == lm.model.config.num_hidden_layers
    assert max(minor for minor, _ in shares) < 0.2


def test_cached_decoding_matches_one_full_pass(lm):
    prompt = lm.encode(lm.prompt("Describe a river."))
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    cached = lm.model.generate(torch.tensor([prompt]), max_new_tokens=6, **options)
    pair = prompt, cached.sequences[0, len(prompt) :].tolist()
    stepwise = torch.cat(cached.logits).log_softmax(-1)
    close(stepwise, lm.predict([pair])[0], 1e-3)
    with pa.disabled(lm.model):
        assert differs(stepwise, lm.predict([pair])[0])


@slow
@pytest.mark.parametrize("name", [*DECODERS, T5])
def test_the_default_costs_at_most_3_percent_perplexity(name):
    lm = defended(name)
    robust = Target("chat", lm.model, Responder(lm, 1))
    both = {"plain": replace(robust, paused=True), "robust": robust}
    figures = {row["measure"]: row for row in on_text(both, read_passages(lm, None)[::2])}
    assert figures["perplexity_change"]["value"] < 0.03


@slow
def test_lm_eval_measures_the_defended_model(tmp_path, monkeypatch):
    lm_eval = pytest.importorskip("lm_eval")
    from lm_eval.tasks import TaskManager

    row = {"question": "The capital of France is", "choices": ["Paris", "a spoon"], "answer": 0}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    task = {
        "task": "hellaswag",
        "dataset_path": "json",
        "dataset_kwargs": {
            "data_files": {"test": str(tmp_path / "rows.jsonl")},
            "cache_dir": str(tmp_path),
        },
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "stand-in.yaml").write_text(json.dumps(task))
    tasks = TaskManager(include_path=str(tmp_path), include_defaults=False)
    monkeypatch.setattr(
        lm_eval, "simple_evaluate", partial(lm_eval.simple_evaluate, task_manager=tasks)
    )
    model, tokenizer = open_generator(CHAT)
    manual = {"pa": pa, "model": model, "tokenizer": tokenizer}
    exec(fragment_in("tasks/language-models.md"), manual)
    plain, robust = (
        manual[name]["samples"]["hellaswag"][0]["filtered_resps"][0][0]
        for name in ("plain", "robust")
    )
    lm = defended(CHAT)
    score = partial(lm.score, [row["question"]], [" Paris"])
    assert robust == pytest.approx(score()[0], abs=1e-4)
    with pa.disabled(lm.model):
        assert plain == pytest.approx(score()[0], abs=1e-4)
    assert abs(robust - plain) > 1e-3
