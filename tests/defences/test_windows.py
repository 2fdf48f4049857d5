"""Windows and certify as users meet them: in pipelines, in evaluate and in reports."""

import csv
import re
from dataclasses import dataclass

import pytest
import torch
import transformers

import proattention as pa
from proattention.attacks.text import Limits
from proattention.defences import Certificate
from tests.contracts import models
from tests.evaluation import fakes

TEXT, PADDING = "film plot awful dreadful scene music", "great story " * 40
BRIEF = {"limits": Limits(max_queries=12), "progress": False}


def detector(*stack, model=None, **options):
    model, options = model or fakes.classifier(), options | {"tokenizer": fakes.tokenizer()}
    return pa.robustify(
        transformers.pipeline("text-classification", model, **options), defence=stack
    )


def with_outputs(names, **config):
    """The first output is the negative class's lead, and any other is never on."""
    trained = fakes.classifier()
    config = fakes.bert_config(id2label=dict(enumerate(names)), **config)
    model = transformers.BertForSequenceClassification(config).eval()
    model.bert = trained.bert
    with torch.no_grad():
        model.classifier.weight.zero_()[0] = -trained.classifier.weight.diff(dim=0)[0]
        model.classifier.bias.fill_(-9)[0] = -trained.classifier.bias.diff()[0]
    return model


@pytest.mark.parametrize(
    "stack",
    [
        [pa.Windows("negative")],
        ["windows:flag=0,width=2+4,stride=1+2"],
        [pa.Repair(), pa.Windows("Negative"), pa.Huber(4)],
        [pa.Huber(4), pa.Windows("negative"), pa.Repair()],
    ],
)
def test_padding_past_the_models_length_cannot_hide_a_certified_text(stack):
    classify = detector(*stack)
    (proof,) = pa.certify(classify, TEXT)
    assert (proof.label, proof.certified, proof.reason) == ("negative", True, None)
    assert proof.threat == "any text added before or after"
    padded = [PADDING + TEXT, "x" * 5000 + TEXT + PADDING, {"text": "film", "text_pair": TEXT}]
    assert [x["label"] for x in classify(padded[:2])] == ["negative"] * 2
    assert len(classify(padded, batch_size=3)) == 3
    with pa.disabled(classify):
        assert classify(padded[0], truncation=True, max_length=32)[0]["label"] == "positive"


def test_padding_that_makes_the_whole_text_nan_does_not_unflag_it():
    def overflow(module, arguments, options, output):
        output.logits[:] *= torch.nan if options["input_ids"].shape[1] > 20 else 1

    classify = detector(pa.Windows("negative"))
    classify.model.register_forward_hook(overflow, with_kwargs=True)
    assert pa.certify(classify, TEXT)[0].certified
    with pytest.raises(ValueError, match="NaN"):
        classify(TEXT + " plot" * 30)


@pytest.mark.parametrize("defence", [pa.Windows("negative"), pa.Consensus(span=1)])
def test_half_a_surrogate_pair_does_not_stop_the_call(defence):
    classify = detector(defence)
    assert classify(f"{TEXT} \ud800") == classify(f"{TEXT} ?")


@pytest.mark.parametrize(("flag", "label"), [("18+", "18+"), (["a+b"], "a+b")])
def test_a_label_with_a_plus_is_saved_whole(flag, label, tmp_path):
    model = with_outputs([label, "a", "b", "18"], problem_type="multi_label_classification")
    detector(pa.Windows(flag, margin=0), model=model).save_pretrained(tmp_path)
    (proof,) = pa.certify(pa.pipeline(tmp_path), TEXT)
    assert (proof.label, proof.certified) == (label, True)


def test_scores_are_soft_and_the_same_by_the_pipelines_own_steps():
    classify = detector(pa.Windows("negative"))
    texts = [PADDING + TEXT, "film slow plot scene", "film great plot scene"]
    scores = [x["score"] for x in classify(texts)]
    assert len(set(scores)) == 3
    assert [x["score"] for x in classify(texts, verbose=False)] == pytest.approx(scores, abs=1e-5)


def test_what_is_not_certified_says_why():
    classify = detector(pa.Windows("negative"))
    short, harmless = pa.certify(classify, ["awful dreadful", "great film superb plot story"])
    assert (short.label, short.certified, short.threat) == ("negative", False, None)
    assert "fewer than 4 words" in short.reason
    assert (harmless.label, bool(harmless)) == ("positive", False)
    assert "only a flag can be certified" in harmless.reason
    classify.model.dropout.train()
    assert "at random" in pa.certify(classify, TEXT)[0].reason
    behind = detector("scrambled", pa.Windows("negative"))
    assert re.search("put windows first|at random", pa.certify(behind, TEXT)[0].reason)


@pytest.mark.parametrize("names", [["toxic"], ["toxic", "threat"]])
def test_labels_that_are_scored_apart(names):
    model = with_outputs(names, problem_type="multi_label_classification" if names[1:] else None)
    classify = detector(pa.Windows(margin=0), model=model)
    flagged, harmless = pa.certify(classify, [TEXT, "great film superb plot"])
    assert (flagged.label, flagged.certified, harmless.label) == ("toxic", True, "")
    assert ("further labels" in flagged.threat) == (len(names) > 1)
    assert classify(PADDING + TEXT, top_k=None)[0]["score"] > 0.5
    assert not pa.certify(classify, TEXT, threshold=0.9999)[0].certified

    rows = [{"text": TEXT, "toxic": 1}, {"text": "great film superb plot", "toxic": 0}]
    report = pa.evaluate(classify, rows, "padding", **BRIEF)
    assert report.accuracy("certified") == 0.5
    assert report.accuracy("certified") <= report.accuracy("worst")
    assert pa.evaluate(classify, rows, "none", threshold=0.9999).accuracy("certified") == 0


def test_a_multi_label_row_is_certified_only_if_every_true_label_stays_on():
    def score(texts):
        marks = (("rude", "idiot"), ("spam", "prize"))
        return [{name: 0.99 if word in x else 0.01 for name, word in marks} for x in texts]

    texts = ["you are an idiot", "an idiot wins a prize"]
    rows = [{"text": text, "rude": 1, "spam": i} for i, text in enumerate(texts)]
    found = [
        pa.evaluate(score, rows, "padding", defence=pa.Windows(x), **BRIEF) for x in (None, "rude")
    ]
    assert [report.accuracy("certified") for report in found] == [1, 0.5]

    class Lying(pa.Windows):
        def certify(self, input, target):
            return Certificate((0,), "anything", lambda attacked: True)

    with pytest.raises(ValueError, match="certificate of windows is unsound"):
        pa.evaluate(score, rows, "spacing", defence=Lying(), progress=False)


def test_a_black_box_that_truncates():
    def box(texts):
        return ["spam" if "prize" in text[:200] else "ham" for text in texts]

    rows = [("claim your big prize now please", "spam"), ("see you at home later", "ham")]
    report = pa.evaluate(box, rows, defence="windows:flag=spam", **BRIEF)
    assert [each["name"] for each in report.settings["attacks"]] == ["deepwordbug", "padding"]
    assert [report.recall("spam", "padding/worst", name) for name in ("plain", "robust")] == [0, 1]
    assert [report.recall(label, "certified") for label in ("spam", "ham")] == [1, 0]


def test_evaluate_hides_nothing_from_windows_and_reports_the_certificates(tmp_path):
    rows = [(PADDING + TEXT, "negative"), (TEXT, "negative"), ("great film superb", "positive")]
    report = pa.evaluate(detector(pa.Windows("negative")), rows, "padding", out=tmp_path, **BRIEF)
    assert [report.recall("negative", "clean", x) for x in ("plain", "robust")] == [0.5, 1]
    assert [report.recall("negative", "worst", x) for x in ("plain", "robust")] == [0, 1]
    assert "longer_than_the_model" in {each["code"] for each in report.findings}
    shown = str(report)
    assert re.search(r"worst .*\n *certified +66.7", shown)
    assert re.search(r"certified, by class *\n +negative \(n = 2\) +100.0", shown)
    assert '<th class="n">Certified' in (tmp_path / "report.html").read_text()
    with (tmp_path / "examples.csv").open(encoding="utf-8-sig") as file:
        threats = [row["robust_certified_against"] for row in csv.DictReader(file)]
    assert threats == ["any text added before or after"] * 2 + [""]


def test_another_model_keeps_its_own_windows():
    old = detector(pa.Windows(0))
    report = pa.evaluate(detector(), [(TEXT, "negative")], "none", against=old, progress=False)
    assert report.accuracy("certified", "plain") == 1


def test_certify_serves_any_certifying_defence_on_images():
    @dataclass(frozen=True)
    class First(pa.Defence):
        proves: int = 0
        name, inputs = "first", ("images",)

        def defend(self, inputs, target):
            return -torch.arange(float(target.classes)).expand(len(inputs), -1)

        def certify(self, input, target):
            return Certificate(self.proves, f"any {input.ndim} axes", lambda attacked: True)

    photo, classify = models.to_pillow(models.photos(1)[0][0]), models.pipeline("images")
    (proof,) = pa.certify(pa.robustify(classify, defence=First()), photo)
    assert (proof.label, proof.threat) == (models.COLOURS[0], "any 3 axes")
    with pytest.raises(ValueError, match="unsound"):
        pa.certify(pa.robustify(classify, defence=First(1)), [photo])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pa.Windows(width=0), "width must be a whole number"),
        (lambda: pa.Windows(width=[]), "width must be a whole number"),
        (lambda: pa.Windows(width=2, stride=3), "every word is read"),
        (lambda: pa.Windows(width=[2, 4, 8], stride=[1, 2]), "one for each"),
        (lambda: pa.Windows(flag=1.5), "name or number"),
        (lambda: pa.Windows(margin=-1), "margin must be"),
        (lambda: detector(pa.Windows()), "which class to guard.*negative"),
        (lambda: detector(pa.Windows("spam")), "cannot flag 'spam'.*negative"),
        (lambda: detector(pa.Windows([0, 1])), "harmless class"),
        (
            lambda: detector(pa.Windows(), model=with_outputs("a", problem_type="regression")),
            "classes",
        ),
        (lambda: pa.evaluate(detector(), fakes.reviews(2), defence=pa.Windows("x")), "cannot flag"),
        (lambda: pa.certify(detector(), TEXT), "no defence that gives certificates"),
        (lambda: pa.certify(fakes.classifier(), TEXT), "takes a pipeline"),
        (lambda: pa.certify(detector(pa.Windows(0)), TEXT, threshold=0.9), "scores each label"),
        (lambda: pa.certify(detector(pa.Windows(0)), [3]), "must be a text"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_width_of_thousands_of_digits_gets_a_message():
    with pytest.raises(ValueError, match="width must be a whole number"):
        pa.Windows(width="9" * 5000)
