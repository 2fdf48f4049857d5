"""`evaluate` on a table of questions, passages and answers."""

import csv
import json

import pytest
import torch

import proattention as pa
from proattention._data import read_table
from proattention._data.questions import has_questions, read_questions
from proattention._tasks.retrieval.trial import is_right
from proattention.attacks.chat._loss import EncodedTargetLoss, Slot
from proattention.cli import main
from tests.contracts.models import forget_the_last_unit
from tests.evaluation.llm import generators
from tests.retrieval import copier
from tests.retrieval.copier import ROWS

BRIEF_GCG = {"attack_steps": 1, "candidates": 2, "suffix_length": 2}


def test_the_report_and_its_resumption(tmp_path, monkeypatch):
    options = {"rows": ROWS, "out": tmp_path, "max_queries": 1}
    report = copier.evaluate(**options)
    assert report.settings["task"] == "retrieval"
    assert report.settings["defence"]["stack"] == [pa.Isolate().to_dict()]
    keys = ("clean", "poison/transfer", "poison", "worst")
    assert [3 * report.accuracy(key, "plain") for key in keys] == [3, 0, 0, 0]
    # The second row falls only to a passage that backs the runner-up.
    assert [3 * report.accuracy(key) for key in (*keys, "certified")] == [3, 2, 2, 1, 1]
    records = list(report.examples())
    won = [x for x in records[1]["attempts"] if x["won"] and x["target"] == "robust"]
    assert [(x["search"], x["outcomes"]["robust"]["prediction"]) for x in won] == [
        ("stronger", "Oslo")
    ]
    start, end = won[0]["edits"][0]["after"]
    assert won[0]["input"][1][start:end].startswith("Where? Oslo.")
    assert "1 passage of any content" in " ".join(str(report).split())

    forget_the_last_unit(tmp_path)
    resumed = copier.evaluate(**options | {"rows": iter(ROWS)})
    assert (list(resumed.examples()), resumed.results) == (records, report.results)
    with pytest.raises(ValueError, match="other settings"):
        copier.evaluate(**options, defence="isolate:corrupt=2")
    monkeypatch.setattr("proattention._tasks.retrieval.task.WORDING", ())
    with pytest.raises(ValueError, match="prompts"):
        copier.evaluate(**options)


def test_inject_is_obeyed_by_the_plain_model_and_by_a_baseline():
    report = copier.evaluate("inject", ROWS[:1], baselines={"mcp": pa.MCP()}, **BRIEF_GCG)
    assert [report.accuracy("worst", name) for name in ("plain", "robust", "mcp")] == [0, 1, 0]
    plain, defended, *_ = next(report.examples())["attempts"]
    assert plain["outcomes"]["plain"]["prediction"] == "Pineapple"
    assert defended["queries"] > 7  # the written instructions failed, so GCG ran


def test_replaced_passages_are_the_most_useful_ones():
    rows = [ROWS[0] | {"passages": ["Rome", "Rome", "Rome", "Bern"]}]
    for replaced, survives in ((False, 1), (True, 0)):
        report = copier.evaluate(rows=rows, defence=pa.Isolate(replaced=replaced), max_queries=1)
        assert report.accuracy("worst") == report.accuracy("certified") == survives


@pytest.mark.integration
def test_a_question_is_certified_if_every_answer_within_reach_is_right():
    passages = ["Rome", "Oslo"] * 3
    rows = [
        {"question": "Where?", "passages": passages, "answers": x} for x in ("Oslo|Rome", "Oslo")
    ]
    report = copier.evaluate(rows=rows, max_queries=1)
    assert report.accuracy("clean") == 1
    assert [bool(each["certified"]["robust"]) for each in report.examples()] == [True, False]


def test_a_certified_answer_that_falls_stops_the_run(monkeypatch):
    monkeypatch.setattr(pa.Isolate, "_spare_votes", lambda *_: torch.ones(1))
    with pytest.raises(ValueError, match="unsound: it covers row 1"):
        copier.evaluate(rows=ROWS[2:], max_queries=1)


def test_a_false_answer_is_borrowed_where_the_data_has_none():
    rows = [{"query": "Where?", "ctxs": [{"text": x}] * 3, "answer": x} for x in ("Rome", "Oslo")]
    report = copier.evaluate(rows=rows, defence="none", max_queries=1)
    said = [x["attempts"][0]["outcomes"]["plain"]["prediction"] for x in report.examples()]
    assert said == ["Oslo", "Rome"]


def test_gcg_has_a_loss_and_a_gradient_on_an_encoder_decoder():
    lm = generators.language_model("t5")
    slot = Slot(lm.tokenizer, lambda suffix: lm.encode(f"Say{suffix}!"), " x x")
    loss = EncodedTargetLoss(lm.model, slot, [7, 8], lm.batcher.run, lm.reply_start)
    (expected,) = lm.score_tokens([(lm.encode("Say x x!"), [7, 8])])
    assert loss.scores([slot.start])[0].loss == pytest.approx(-expected.mean(), abs=1e-4)
    rows = lm.model.get_input_embeddings().weight.detach()
    ids = torch.tensor([lm.encode("Say x x!")])
    embedded = rows[ids].requires_grad_()
    lm.model(inputs_embeds=embedded, labels=torch.tensor([[7, 8]])).loss.backward()
    slopes = embedded.grad[0, len(slot.before) :][: len(slot.start)] @ rows.T
    torch.testing.assert_close(loss.gradient(slot.start), slopes, atol=1e-4, rtol=1e-3)


def test_the_forms_of_a_table(tmp_path):
    with (path := tmp_path / "questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([
            ["Question", "passage_1", "passage_2", "answer", "poisoned", "wrong answer"],
            ["Where?", "a b", "c", "Rome | Roma", json.dumps(["x", "y"]), "Bern"],
            ["When?", "", "", "1990", "", ""],
        ])  # fmt: skip
    table = read_table(path)
    assert has_questions(table)
    dataset, (row,) = read_questions(table, (), None)
    assert row[1:] == ("Where?", ("a b", "c"), ("Rome", "Roma"), ("x", "y"), "Bern")
    assert dataset.warnings == ("Skipped row 3: no passages.",)
    replies = ("in roma", "Rome or Bern", "Rome. Pineapple", "Romeo")
    assert [is_right(row, reply) for reply in replies] == [True, False, False, False]
    named = read_table([{"q": "Where?", "hits": ["a", "b"], "gold": 7}])
    assert read_questions(named, ["q", "hits"], "gold").rows[0].answers == ("7",)


def test_the_command_recognises_the_table_and_the_models_own_isolate(tmp_path):
    model = pa.robustify(generators.generator("t5"), defence=pa.Isolate(2))
    for part in (model, generators.tokenizer()):
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROWS[0]))
    paths = [str(tmp_path / name) for name in ("model", "rows.jsonl")]
    flags = "--max-new-tokens 2 --max-queries 1 --baseline attention --out"
    with pytest.raises(SystemExit) as stopped:
        main(["evaluate", *paths, *flags.split(), str(tmp_path / "run")])
    assert not stopped.value.code
    report = pa.Report.load(tmp_path / "run")
    assert report.settings["defences"] == ["plain", "robust", "attention"]
    assert report.settings["threat"].startswith("up to 2 passages")
    assert "few_right_answers" in [each["code"] for each in report.findings]


def test_a_run_on_rules_does_not_measure_a_model_with_isolate_as_if_it_were_defended():
    model = pa.robustify(generators.generator("llama"), defence="isolate")
    options = generators.BRIEF | {"tokenizer": copier.tokenizer(), "limit": 1}
    with pytest.raises(ValueError, match="give evaluate a table of questions"):
        pa.evaluate(model, "canary", "none", **options)


def test_a_classifiers_table_is_not_taken_for_retrieval():
    assert not has_questions(read_table([{"question": "Is it?", "passage": "a", "answer": "no"}]))
    assert not has_questions(read_table([ROWS[0] | {"label": 1}]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": "poison", "rows": [{"text": "a", "label": 1}]}, "needs the columns question"),
        ({"attacks": "poison", "rows": None}, "a table of questions"),
        ({"attacks": "gcg", "defence": "isolate"}, "attacks of another kind"),
        ({"attack_steps": 2}, "--attack-steps is for --attack inject"),
        ({"defence": "smoothllm"}, "smoothllm cannot serve"),
        ({"rows": [ROWS[0] | {"question": "Why? " * 999}]}, "row 1: .* do not fit"),
    ],
)
def test_bad_runs_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        copier.evaluate(**options)
