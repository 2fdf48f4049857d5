import copy
import json
import pickle
import random
import sys

import pytest
import torch
import transformers

import proattention as pa
from proattention._models.text import TextClassifier
from proattention.attacks.text._words import changes_between
from proattention.tuning import _run, _text
from proattention.tuning._run import Folder
from tests.evaluation import fakes
from tests.tuning import planted


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on a model in training mode with a defence of its own, and with duplicate rows."""
    model, out = pa.robustify(planted.classifier().train(), "l1"), tmp_path_factory.mktemp("run")
    before, seen, encode = copy.deepcopy(model.state_dict()), [], TextClassifier.encode
    rows = planted.reviews(70)
    rows += [(f" {text.upper()}!", label) for text, label in rows[:20]]

    def watched(self, inputs):
        if self.model is not model:  # the tuner's copy
            seen.extend(text for (text,) in inputs)
        return encode(self, inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TextClassifier, "encode", watched)
        tuned = planted.tune(model, iter(rows), out=out, holdout=20, seed=3)
    return tuned, model, before, rows, seen, out


def test_a_planted_weakness_gives_a_gain_on_held_out_rows(run):
    tuned, *_, out = run
    assert tuned.helps
    assert tuned.report.accuracy("worst", "plain") < 0.7
    assert tuned.report.accuracy("worst") == tuned.report.accuracy("clean") == 1
    assert pa.Config.load(out) == tuned
    assert (out / "proattention.json").stat().st_size < 1000
    assert pa.Report.load(out).headline == tuned.summary
    assert pa.status(pa.robustify(planted.classifier(), tuned)).reached


def test_the_model_comes_back_as_it_came(run):
    _, model, before, *_ = run
    assert all(torch.equal(weight, before[name]) for name, weight in model.state_dict().items())
    assert all(each.requires_grad and each.grad is None for each in model.parameters())
    assert model.training
    assert pa.status(model).config.penalty == pa.L1()


def test_the_held_out_rows_are_evaluates_and_the_tuner_never_sees_them(run):
    tuned, model, _, rows, seen, _ = run
    options = {"tokenizer": fakes.tokenizer(), "progress": False}
    same = pa.evaluate(model, rows, "none", limit=20, seed=3, **options)
    held_out = [example["input"][0] for example in tuned.report.examples()]
    assert held_out == [example["input"][0] for example in same.examples()]
    wordings = [{text.lower().strip(" !") for text in texts} for texts in (held_out, seen)]
    assert len(wordings[1]) > 50
    assert not wordings[0] & wordings[1]
    counts = tuned.report.settings["tuning"]["rows"]
    assert counts["duplicates"] > 0
    assert sum(counts.values()) == len(rows)


def test_rows_that_come_in_a_new_order_at_each_reading_are_read_once():
    rows, rng, options = planted.reviews(16), random.Random(0), {"descent_steps": 1}

    class Loader:
        def __iter__(self):
            return iter(rng.sample(rows, len(rows)))

    tuned = planted.tune(data=Loader(), **options)
    same = planted.tune(data=random.Random(0).sample(rows, len(rows)), **options)
    first, second = ([row["input"] for row in each.report.examples()] for each in (tuned, same))
    assert first == second


def test_data_that_changes_during_the_run_is_not_reported_as_held_out(tmp_path, monkeypatch):
    rows, keep = planted.reviews(16), Folder.keep_choice
    monkeypatch.setattr(Folder, "keep_choice", lambda *given: (keep(*given), rows.reverse()))
    with pytest.raises(ValueError, match="the data changed during the run"):
        planted.tune(data=rows, descent_steps=1, out=tmp_path)
    assert not (tmp_path / "report.json").exists()
    rows.reverse()
    assert planted.tune(data=rows, descent_steps=1, out=tmp_path).report is not None


def test_the_tuners_attacks_keep_to_the_limits(run):
    *_, rows, seen, _ = run
    by_words = [(set(text.split()), text.strip()) for text, _ in rows]
    for text in sorted(set(seen))[::10]:
        near = [original for words, original in by_words if len(words - set(text.split())) <= 1]
        assert any(len(changes_between((each,), (text,))) <= 1 for each in near)


def test_a_hopeless_case_says_so_and_gives_plain_attention(tmp_path):
    model, rows = planted.classifier(trap=0), planted.reviews(40, strong=1)
    options = {"tokenizer": fakes.tokenizer(), "limits": planted.ONE_WORD, "progress": False}
    with pytest.warns(pa.UndefendedWarning, match="Nothing beats the plain model"):
        tuned = pa.tune(model, rows, descent_steps=3, holdout=4, out=tmp_path, **options)
    assert not tuned.helps
    assert "Nothing beats the plain model" in (tmp_path / "report.html").read_text()
    assert "plain attention" in pa.status(pa.robustify(model, pa.Config.load(tmp_path))).summary


class Smudge:
    name = "smudge"

    def search(self, original, rng):
        words = original[0].split()
        words[rng.randrange(len(words))] = "xq"
        yield [(" ".join(words),)]


@pytest.mark.parametrize(
    ("attack", "attacker"), [(Smudge(), "direct"), (["typos", "deepwordbug"], "transfer")]
)
def test_other_attacks_and_attackers_find_the_weakness_too(attack, attacker, tmp_path):
    rows = planted.reviews(50)
    tuned = planted.tune(data=rows, attacks=attack, attacker=attacker, report=False, out=tmp_path)
    validation = json.loads((tmp_path / "tuning/choice.json").read_text())["tuning"]["validation"]
    assert validation["best"]["attacked"] == 1 > validation["plain"]["attacked"]
    assert "nothing was measured" in tuned.summary
    assert (tuned.report, tuned.helps) == (None, False)
    assert not (tmp_path / "report.json").exists()


def test_with_no_time_to_spare_one_batch_is_fitted_and_one_part_is_judged(tmp_path):
    planted.tune(data=planted.reviews(300), minutes=1e-6, report=False, out=tmp_path)
    tuning = json.loads((tmp_path / "tuning/choice.json").read_text())["tuning"]
    assert tuning["steps_taken"] == 1
    assert tuning["validation"]["attacked"] == 32 < tuning["rows"]["validation"]


def test_rows_that_cannot_be_fitted_leave_the_model_plain():
    other = dict(zip(fakes.LABELS, reversed(fakes.LABELS), strict=True))
    tuned = planted.tune(data=[(t, other[label]) for t, label in planted.reviews(12)], report=False)
    assert tuned == _run.PLAIN_ATTENTION
    assert "No row could be fitted" in tuned.summary


def test_a_decoder_is_tuned_without_damping(tmp_path):
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": len(fakes.tokenizer())}
    config = transformers.GPT2Config(
        **sizes, pad_token_id=0, id2label=dict(enumerate(fakes.LABELS))
    )
    model = transformers.GPT2ForSequenceClassification(config)
    planted.tune(model, planted.reviews(12), descent_steps=1, report=False, out=tmp_path)
    tuning = json.loads((tmp_path / "tuning/choice.json").read_text())["tuning"]
    assert tuning["steps_taken"] == 1
    assert "damping" not in tuning["knobs"]
    with pytest.raises(ValueError, match="cannot tune a model that generates text"):
        planted.tune(transformers.GPT2LMHeadModel(config))


def test_a_model_that_cannot_be_damped_with_padding_is_tuned_without_damping(tmp_path):
    """One row at a time has no padding, so the settings would fail only once they were in use."""
    sizes = {"d_model": 8, "n_head": 2, "n_layer": 1, "vocab_size": len(fakes.tokenizer())}
    config = transformers.XLNetConfig(**sizes, d_inner=8, id2label=dict(enumerate(fakes.LABELS)))
    model, rows = transformers.XLNetForSequenceClassification(config), planted.reviews(12)
    planted.tune(model, rows, descent_steps=1, report=False, batch_size=1, out=tmp_path)
    tuning = json.loads((tmp_path / "tuning/choice.json").read_text())["tuning"]
    assert tuning["knobs"] == ["temperature", "output_gain"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacker": "best"}, "unknown attacker"),
        ({"max_clean_loss": -1}, "in points"),
        ({"minutes": float("nan")}, "above 0"),
        ({"minutes": 1, "descent_steps": 1}, "not both"),
        ({"holdout": 0}, "holdout must be a whole number"),
        ({"holdout": 68}, "too few rows"),
        ({"limit": 4}, "too few rows"),
        ({"attacks": "none"}, "needs an attack"),
        ({"epsilon": "1/255"}, "--epsilon is for images"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_folder_free(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        planted.tune(out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_without_optuna_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ValueError, match="'tune' extra"):
        planted.tune()


def test_the_first_searches_survive_the_trip_to_a_worker(monkeypatch):
    def remotely(address, task, cases, meter, say):
        executor, cases = pickle.loads(pickle.dumps((task.executor, list(cases))))
        assert task.count == len(cases)
        yield from reversed(list(executor(cases, task.window, meter, lambda: None)))

    monkeypatch.setattr(_text, "run_on_cluster", remotely)
    options = {"data": planted.reviews(50), "report": False}
    assert planted.tune(ray="local", **options) == planted.tune(**options) != _run.PLAIN_ATTENTION


@pytest.mark.integration
def test_a_local_cluster_gives_the_single_process_result():
    pytest.importorskip("ray")
    spread = planted.tune(ray="local")
    assert spread.helps
    assert spread == planted.tune()
