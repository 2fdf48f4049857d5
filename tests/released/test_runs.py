"""A seeded run, repeated in a new folder, stores and prints what it did in 0.1.0."""

import json
import re
import tarfile

import pytest

import proattention as pa
from tests.released import runs
from tests.released.comparison import assert_same, read, with_timings

FITTED = 2e-3  # the tolerance for figures that follow gradient descent


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(runs.ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def _inside(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


def assert_same_file(old, new, name, **options):
    assert_same(read(old / name), read(new / name), name, **options)


def assert_same_evaluation(old, new, **options):
    assert_same_file(old, new, "run.json", **{"tolerance": 0} | options)
    for name in ("units.jsonl", "examples.jsonl", "examples.csv"):
        if (old / name).exists():
            assert_same_file(old, new, name, **options)
    before = read(old / "report.json")
    after = with_timings(read(new / "report.json"), before)
    assert_same(before, after, "report.json", may_grow=True, **options)
    # What is printed holds the times too.
    (new / "report.json").write_text(json.dumps(after))
    assert_same_text(old, pa.Report.load(new))


def assert_same_text(old, printed):
    texts = (old / "printed.txt").read_text(encoding="utf-8"), str(printed)
    # The sign of a zero is rounding noise.
    lines = (re.sub(r"-(0\.0+)\b", r"+\1", text).splitlines() for text in texts)
    assert_same(*lines, "the printed lines")


def assert_same_tuning(old, new):
    assert_same_file(old, new, "tuning/run.json", tolerance=0)
    assert_same_file(old, new, "tuning/choice.json", may_grow=True, tolerance=FITTED)
    assert_same_file(old, new, "proattention.json", tolerance=FITTED)
    assert_same_evaluation(old, new, tolerance=FITTED)


def assert_same_training(old, new):
    assert_same_file(old, new, "run.json", tolerance=0)
    assert_same_file(old, new, "training.json", may_grow=True, tolerance=FITTED)
    assert_same(read(old / "logits.json"), runs.logits(pa.load(new)), "logits", tolerance=FITTED)


@pytest.mark.parametrize("name", runs.EVALUATIONS)
def test_an_evaluation_is_as_recorded(name, tmp_path):
    runs.EVALUATIONS[name](out=tmp_path)
    assert_same_evaluation(runs.RECORDED / name, tmp_path)


@pytest.mark.parametrize("name", runs.TUNINGS)
def test_a_tuning_is_as_recorded(name, tmp_path):
    tuned = runs.TUNINGS[name](out=tmp_path)
    assert_same_tuning(runs.RECORDED / name, tmp_path)
    outcome = {"helps": tuned.helps, "summary": tuned.summary}
    assert_same(read(runs.RECORDED / name / "outcome.json"), outcome, "the outcome")


@pytest.mark.parametrize("name", runs.TRAININGS)
def test_a_training_is_as_recorded(name, tmp_path):
    runs.TRAININGS[name](out=tmp_path)
    assert_same_training(runs.RECORDED / name, tmp_path)


@pytest.mark.parametrize("name", runs.EXPLANATIONS)
def test_an_explanation_is_as_recorded(name):
    old, explanation = runs.RECORDED / name, runs.EXPLANATIONS[name]()
    content = json.loads(json.dumps(explanation.to_dict()))
    assert_same(read(old / "content.json"), content, "to_dict()", may_grow=True, tolerance=FITTED)
    assert_same_text(old, explanation)
