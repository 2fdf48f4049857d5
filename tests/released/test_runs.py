"""A seeded run stores the figures that it did in 0.1.0, whether it starts anew or resumes."""

import json
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import proattention as pa
from proattention.training import Result
from tests.released import runs
from tests.released.comparison import assert_same, read, unit_file, with_timings, without_additions
from tests.released.wording import (
    assert_same_findings,
    assert_shows_figures,
    without_prose,
)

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
    before = read(old / name)
    assert_same(before, without_additions(name, before, read(new / name)), name, **options)


def assert_same_evaluation(old, new, resumed=0, **options):
    assert_same_file(old, new, "run.json", **{"tolerance": 0} | options)
    for name in ("units.jsonl", "examples.jsonl", "examples.csv"):
        if (old / name).exists():
            assert_same_file(old, new, name, **options)
    before = read(old / "report.json")
    after = with_timings(read(new / "report.json"), before)
    after = without_additions("report.json", before, after)
    if resumed:
        assert after["timing"]["examples_resumed"] == resumed
        assert after["timing"]["queries"] < before["timing"]["queries"]
        after["timing"] = before["timing"]
    assert after["timing"]["queries"] <= before["timing"]["queries"]  # a release may save some
    after["timing"]["queries"] = before["timing"]["queries"]
    assert_same_findings(before, after)
    assert_same(*map(without_prose, (before, after)), "report.json", may_grow=True, **options)
    accuracies = " ".join(f"{100 * row['accuracy']:.1f}" for row in before["results"])
    assert_shows_figures(accuracies, str(pa.Report.load(new)))


def printed(folder):
    return (folder / "printed.txt").read_text(encoding="utf-8")


def fitted(folder):
    """The settings along the way, which the choice shows only if one of them wins."""
    state = load_file(folder / "tuning/state.safetensors")
    return {name: x.tolist() for name, x in state.items() if name.startswith("snapshot")}


def assert_same_tuning(old, new):
    assert_same(fitted(old), fitted(new), "state.safetensors", tolerance=FITTED)
    assert_same_file(old, new, "tuning/run.json", tolerance=0)
    assert_same_file(old, new, "tuning/choice.json", may_grow=True, tolerance=FITTED)
    assert_same_file(old, new, "proattention.json", tolerance=FITTED)
    assert_same_evaluation(old, new, tolerance=FITTED)


def assert_same_training(old, new):
    assert_same_file(old, new, "run.json", tolerance=0)
    stored = (without_prose(read(folder / "training.json"), {"data"}) for folder in (old, new))
    assert_same(*stored, "training.json", may_grow=True, tolerance=FITTED)
    assert_same(read(old / "logits.json"), runs.logits(pa.load(new)), "logits", tolerance=FITTED)


@pytest.mark.parametrize("name", runs.EVALUATIONS)
def test_an_evaluation_is_as_recorded(name, tmp_path):
    # This call names no defence. The default for a new run on text is no longer ProAttention.
    named = {"defence": "attention"} if name == "text-pairs" else {}
    runs.EVALUATIONS[name](out=tmp_path, **named)
    assert_same_evaluation(runs.RECORDED / name, tmp_path)


@pytest.mark.parametrize("name", runs.TUNINGS)
def test_a_tuning_is_as_recorded(name, tmp_path):
    tuned = runs.TUNINGS[name](out=tmp_path)
    assert_same_tuning(runs.RECORDED / name, tmp_path)
    outcome = read(runs.RECORDED / name / "outcome.json")
    assert tuned.helps is outcome["helps"]
    assert_shows_figures(outcome["summary"], tuned.summary)


@pytest.mark.parametrize("name", runs.TRAININGS)
def test_a_training_is_as_recorded(name, tmp_path):
    runs.TRAININGS[name](out=tmp_path)
    assert_same_training(runs.RECORDED / name, tmp_path)


@pytest.mark.parametrize("name", runs.EXPLANATIONS)
def test_an_explanation_is_as_recorded(name):
    old, explanation = runs.RECORDED / name, runs.EXPLANATIONS[name]()
    content = json.loads(json.dumps(explanation.to_dict()))
    before, prose = read(old / "content.json"), {"defence", "headline", "findings", "warnings"}
    stored = (without_prose(each, prose) for each in (before, content))
    assert_same(*stored, "to_dict()", may_grow=True, tolerance=FITTED)
    assert len(content["warnings"]) >= len(before["warnings"])
    assert_shows_figures(printed(old), str(explanation))


def copy_of(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


@pytest.mark.parametrize("name", runs.STOPPED_EVALUATIONS)
def test_a_stopped_evaluation_does_only_the_rest(name, tmp_path):
    out, finished = copy_of(runs.STOPPED / name, tmp_path), runs.RECORDED / name
    done = len(read(unit_file(out)))
    assert 0 < done < len(read(unit_file(finished)))
    runs.EVALUATIONS[name](out=out)
    assert_same_evaluation(finished, out, resumed=done)


@pytest.mark.parametrize("name", runs.STOPPED_TUNINGS)
def test_a_stopped_tuning_goes_on_with_its_pool(name, tmp_path, capsys):
    out = copy_of(runs.STOPPED / name, tmp_path)
    runs.TUNINGS[name](out=out, progress=True)
    assert "Resuming: 50%" in capsys.readouterr().err
    assert_same_tuning(runs.RECORDED / name, out)


def test_a_stopped_training_on_images_goes_on(tmp_path, capsys):
    out = copy_of(runs.STOPPED / runs.STOPPED_TRAINING, tmp_path)
    runs.TRAININGS[runs.STOPPED_TRAINING](out=out, progress=True)
    assert "Resuming after 1 epoch" in capsys.readouterr().err
    assert_same_training(runs.RECORDED / runs.STOPPED_TRAINING, out)


@pytest.mark.parametrize("name", runs.EVALUATIONS | runs.TUNINGS)
def test_a_stored_report_opens_whole(name):
    old = runs.RECORDED / name
    report = pa.Report.load(old)
    assert_same(read(old / "report.json"), report.to_dict(), "to_dict()", may_grow=True)
    assert_same(read(old / "examples.jsonl"), list(report.examples()), "examples()", may_grow=True)
    shown = str(report)
    assert_shows_figures(printed(old), shown)
    for sentence in (report.headline, *report.warnings):
        assert "".join(sentence.split()) in "".join(shown.split())


@pytest.mark.parametrize("name", runs.TUNINGS)
def test_a_finished_tuning_is_not_done_again(name, tmp_path):
    old = runs.RECORDED / name
    tuned = runs.TUNINGS[name](out=copy_of(old, tmp_path))
    assert tuned == pa.Config.load(old)
    assert tuned.report.to_dict()["timing"]["queries"] == 0
    assert_same(read(old / "report.json")["results"], tuned.report.results, "results")
    assert read(tmp_path / "copy/tuning/choice.json") == read(old / "tuning/choice.json")


def test_settings_that_a_tuning_chose_open_whole():
    choice = read(runs.RECORDED / "tune-text/tuning/choice.json")
    assert choice["tuning"]["chosen"]
    config = pa.Config.load(runs.RECORDED / "tune-text")
    assert_same(choice["config"], config.to_dict(), "to_dict()", may_grow=True, tolerance=0)


@pytest.mark.parametrize("name", runs.TRAININGS)
def test_a_trained_model_opens_whole(name):
    old = runs.RECORDED / name
    assert_same(read(old / "logits.json"), runs.logits(pa.load(old)), "logits")
    assert_same(read(old / "training.json")["epochs"], Result.load(old).epochs, "epochs")


@pytest.mark.parametrize(
    ("name", "model", "options"),
    [
        ("graph-training", "gat", {"baselines": ["gcn", "soft-median"], "splits": 1}),
        ("graph-command", "gatv2", {"splits": 2, "seed": 1}),
    ],
)
def test_cached_networks_are_used_in_place_of_training(name, model, options, tmp_path):
    def accuracies(out):
        report = runs.evaluate(model, "graph.npz", "none", out=out, **options)
        return clean(report)

    def clean(report):
        rows = (row for row in report.results if row["attack"] == "clean")
        return {row["defence"]: row["accuracy"] for row in rows}

    recorded = clean(pa.Report.load(runs.RECORDED / name))
    for out in ("whole", "zeroed"):
        shutil.copytree(runs.RECORDED / name / "models", tmp_path / out / "models")
    assert_same(recorded, accuracies(tmp_path / "whole"), "clean accuracy")
    # Training again would give those figures too, but not these.
    for path in (tmp_path / "zeroed/models").iterdir():
        save_file({key: 0 * weight for key, weight in load_file(path).items()}, path)
    assert accuracies(tmp_path / "zeroed") == pytest.approx(dict.fromkeys(recorded, 1 / 3))


def test_settings_for_some_layers_open_whole():
    assert read("layers.json")["layers"] == [-1, "*.0.*"]
    assert pa.Config.load("layers.json") == runs.SOME_LAYERS


def test_the_figures_of_bench_keep_their_format(tmp_path):
    def outline(content):
        if isinstance(content, dict):
            return {key: outline(value) for key, value in content.items()}
        return list(map(outline, content)) if isinstance(content, list) else None

    runs.command(runs.BENCH, tmp_path / "bench.json")
    old, new = read("bench.json"), read(tmp_path / "bench.json")
    assert_same(outline(old), outline(new), "bench.json", may_grow=True)
    assert new["format"] == old["format"] == 1
    for key in ("suite", "work", "steps"):
        assert new["results"][0][key] == old["results"][0][key]


def test_pickled_settings_open_whole():
    assert pickle.loads(Path("pickles/config.pickle").read_bytes()) == runs.SOME_LAYERS


@pytest.mark.parametrize("kind", ["bert", "pixels", "network", "handwritten"])
def test_a_pickled_model_is_defended_and_can_be_restored(kind):
    model = torch.load(f"pickles/{kind}.pt", weights_only=False)
    answers = read("pickles/answers.json")[kind]
    assert not torch.allclose(*map(torch.tensor, answers.values()), atol=1e-3)
    assert_same(answers["robust"], runs.answers(kind, model), "defended")
    assert "robust" in {row.state for row in pa.status(model)}
    assert_same(answers["plain"], runs.answers(kind, pa.restore(model)), "restored")
