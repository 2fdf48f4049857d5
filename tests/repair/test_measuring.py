"""Repair in `evaluate`, `explain` and `tune`, and the attack that knows it."""

import json
import math

import pytest
from rapidfuzz.distance import OSA

import proattention as pa
from proattention._models.batching import Batcher
from proattention._models.text import TextClassifier
from proattention._tasks.text.estimates import Estimator
from proattention.attacks._protocol import Estimate
from proattention.attacks.text import Limits
from proattention.attacks.text._any_typo import one_letter_edits
from proattention.attacks.text._words import rewrite, words_of
from proattention.defences._target import Target, wrapped
from proattention.tuning._repair import RepairSearch
from tests.repair import models
from tests.repair.models import SENTENCES, classifier

FEW = Limits(max_words_changed=0.3, max_queries=12)


def labelled(classify, texts=SENTENCES):
    return [(text, row[0]["label"]) for text, row in zip(texts, classify(texts), strict=True)]


def evaluate(attacks=None, **options):
    classify = classifier()
    return pa.evaluate(classify, labelled(classify), attacks, limits=FEW, progress=False, **options)


def attacks_of(report):
    return [attack["name"] for attack in report.settings["attacks"]]


def test_text_is_measured_with_repair_and_the_attack_that_knows_it():
    report = evaluate()
    assert report.settings["defence"]["summary"].startswith("repair")
    assert attacks_of(report) == ["deepwordbug", "any-typo"]
    assert report.accuracy("worst") <= report.accuracy("any-typo/worst")
    assert "optimistic" not in report.headline


def test_declining_that_attack_makes_the_verdict_optimistic():
    report = evaluate(adaptive=False)
    assert attacks_of(report) == ["deepwordbug"]
    assert "any-typo, the attack that knows Repair, was not run" in report.headline


def test_it_comes_with_repair_under_typos_and_not_otherwise():
    assert attacks_of(evaluate("typos", defence="attention", baselines=["repair"]))[1] == "any-typo"
    assert attacks_of(evaluate("typos", defence="attention")) == ["typos"]
    assert attacks_of(evaluate("leet")) == ["leet"]


def test_the_edits_are_all_those_at_one_letters_distance():
    edits = set(one_letter_edits("dull"))
    assert {OSA.distance("dull", each) for each in edits} == {1}
    assert {"full", "ull", "udll", "dulls", "dul", "Bull"} <= edits
    assert len({each for each in edits if each.islower()}) == 3 + 2 + 4 * 25 + (5 * 26 - 4)


@pytest.mark.parametrize("kind", models.KINDS)
def test_the_estimates_follow_the_real_changes_and_merge_equal_readings(kind):
    model, tokenizer = models.model(), models.tokenizer(kind)
    run = TextClassifier(model, tokenizer, [[0], [1]], Batcher(8, model.device), None)
    words = dict.fromkeys(models.WORDS, 0.01)
    repair = pa.Repair(lexicon="none", words=words, keep=0.9, typo=0.1)
    target = wrapped(Target("text", model, run, 2, tokenizer), [repair])
    table = model.get_input_embeddings().weight.data
    table.mul_(0.01).add_(table[0].roll(1) + 0.3)  # so close together that the model is linear
    original = ("a dull and slow picture",)
    word, edits = words_of(original)[1], ["full", "dullx", "dullz", "xull"]
    found = Estimator(target, 0)(Estimate(original, {}, {word: edits}))
    logits = target([original, *(rewrite(original, [(word, edit)]) for edit in edits)])
    before, *after = logits[:, 0] - logits[:, 1]
    assert found[2] == math.inf
    assert after[2] == pytest.approx(after[1], abs=1e-6)
    for index in (0, 1, 3):
        assert found[index] == pytest.approx(after[index] - before, rel=0.2, abs=1e-5)


def test_explain_shows_what_each_word_was_read_as(tmp_path):
    attacked = "a d.u.l.l and <b>slow</b> p\u0456cture"
    found = pa.explain(pa.robustify(classifier()), "a dull and slow picture", attacked)
    (reading,) = found.to_dict()["inputs"]["attacked"]["readings"]
    assert reading["text"] == "a dull and <b>slow</b> picture"
    changed = [word for word in reading["words"] if word["changed"]]
    assert [word["written"] for word in changed] == ["d.u.l.l", "p\u0456cture"]
    assert all(attacked[word["start"] : word["end"]] == word["written"] for word in changed)
    assert "d.u.l.l -> dull 89%, full 11%" in str(found)
    page = found.save(tmp_path).read_text()
    assert "What each word was read as" in page
    assert "<b>slow" not in page
    assert "U+0456" in page


def test_explain_blames_repair_for_a_changed_answer_only_if_it_has_the_label():
    plain, defended = classifier(), pa.robustify(classifier())
    disguised = [" ".join(".".join(word) for word in text.split()) for text in SENTENCES]
    repaired = labelled(defended, disguised)
    text, label = next(row for row in labelled(plain, disguised) if row not in repaired)
    (warning,) = pa.explain(defended, text, attacks="none").warnings
    assert "give the label" in warning
    (warning,) = pa.explain(defended, text, attacks="none", label=label).warnings
    assert "turns the answer wrong" in warning


def test_explain_attacks_repair_with_the_attack_that_knows_it():
    found = pa.explain(classifier(), SENTENCES[0], defence="repair", limits=FEW)
    assert found.to_dict()["attacked_by"] == ["deepwordbug", "any-typo"]


def tune(out, **options):
    classify = classifier()
    texts = [f"{first} zork {second}" for first in SENTENCES for second in SENTENCES]
    options = {"defence": "repair", "limits": FEW, "max_clean_loss": 100} | options
    return pa.tune(classify, labelled(classify, texts), "typos", out=out, progress=False, **options)


@pytest.mark.filterwarnings("ignore::proattention.UndefendedWarning")
def test_tune_takes_the_candidate_that_survives_most_and_measures_it(tmp_path, monkeypatch):
    monkeypatch.setattr(RepairSearch, "_survivors", lambda *_: ["bold"])
    tuned = tune(tmp_path)
    assert (tuned.typo, tuned.keep) == (0.3, 0.3)
    assert "zork" in dict(tuned.words)
    assert tuned == pa.Repair.load(tmp_path)
    assert tuned.report.settings["defence"]["stack"] == [tuned.to_dict()]
    assert attacks_of(tuned.report) == ["typos", "any-typo"]
    for given in (tuned, str(tmp_path / "repair.json")):
        classify = pa.robustify(classifier(), defence=given)
        classify.save_pretrained(tmp_path / "model")
        assert pa.status(pa.pipeline(tmp_path / "model")).summary == str(tuned)


def test_tune_resumes_its_search_and_warns_that_nothing_was_measured(tmp_path):
    with pytest.warns(pa.UndefendedWarning, match="nothing was measured"):
        first = tune(tmp_path, report=False)
    choice = tmp_path / "tuning" / "choice.json"
    figures = json.loads(choice.read_text())["tuning"]["validation"]
    for path in (choice, tmp_path / "repair.json"):
        path.unlink()
    with pytest.warns(pa.UndefendedWarning):
        assert tune(tmp_path, report=False) == first
    assert json.loads(choice.read_text())["tuning"]["validation"] == figures


@pytest.mark.parametrize(
    ("options", "message"),
    [({"descent_steps": 1}, "give minutes"), ({"defence": "scrambled"}, "attention.* or repair")],
)
def test_tune_refuses_what_it_cannot_fit(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        tune(tmp_path, **options)
