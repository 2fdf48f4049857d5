import errno
import subprocess
import sys
import time

import filelock
import pytest
import torch

import proattention as pa
from proattention._runs.folder import Store
from proattention.attacks.text import Limits
from tests.evaluation import fakes


def evaluate(out, model=None, data=None, **options):
    defaults = {"tokenizer": fakes.tokenizer(), "attacks": "typos", "progress": False}
    model = model or fakes.classifier()
    return pa.evaluate(model, data or fakes.reviews(8), out=out, **defaults | options)


def stored(folder):
    return [(folder / name).read_bytes() for name in ("examples.jsonl", "examples.csv")]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_run_stopped_in_the_middle_of_a_line_resumes(tmp_path, monkeypatch, error):
    add = Store.add

    def add_until_the_fourth(store, record):
        if len(store.missing()) == 5:
            with store.path.open("ab") as file:
                file.write(b'{"index": 7, "row"')
            raise error
        add(store, record)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "add", add_until_the_fourth)
        with pytest.raises(type(error)):
            evaluate(tmp_path / "stopped")
    assert not (tmp_path / "stopped" / "report.json").exists()
    resumed, whole = evaluate(tmp_path / "stopped", batch_size=3), evaluate(tmp_path / "whole")
    assert resumed.to_dict()["timing"]["examples_resumed"] == 3
    assert resumed.results == whole.results
    assert stored(tmp_path / "stopped") == stored(tmp_path / "whole")


@pytest.mark.integration
def test_a_killed_command_resumes(tmp_path):
    model = fakes.save(fakes.classifier(), tmp_path / "model")
    data, out = fakes.write_reviews(tmp_path / "data.jsonl", 12), tmp_path / "killed"
    command = ["-m", "proattention", "evaluate", model, data, "--out", out, "--batch-size", "1"]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL) as process:
        records = out / "examples.jsonl"
        while process.poll() is None and not (records.exists() and records.stat().st_size):
            time.sleep(0.01)
        process.kill()
    resumed = evaluate(out, model, data, attacks="deepwordbug")
    assert 0 < resumed.to_dict()["timing"]["examples_resumed"] < 12
    evaluate(tmp_path / "whole", model, data, attacks="deepwordbug")
    assert stored(out) == stored(tmp_path / "whole")


def test_damaged_lines_are_run_again(tmp_path):
    evaluate(tmp_path)
    before = stored(tmp_path)
    lines = before[0].splitlines(keepends=True)
    lines[2:5] = [b"\0" * 50 + b"\n", b"[]\n", b'{"index": 99}\n']
    (tmp_path / "examples.jsonl").write_bytes(b"".join(lines))
    assert evaluate(tmp_path).to_dict()["timing"]["examples_resumed"] == 5
    assert stored(tmp_path) == before


def test_a_folder_made_with_other_settings_is_refused_and_left_alone(tmp_path):
    evaluate(tmp_path, defence="attention")
    before = stored(tmp_path)
    retrained = fakes.classifier()
    with torch.no_grad():
        retrained.classifier.bias += 0.01
    changes = [
        ("seed", {"seed": 1}),
        ("defence", {"steps": 1}),
        ("examples", {"limit": 4}),
        ("examples", {"data": fakes.reviews(8, seed=2)}),
        ("model", {"model": retrained}),
        ("attacks", {"attacks": "deepwordbug"}),
        ("attacks", {"limits": Limits(max_words_changed=0.5)}),
        ("defences", {"baselines": "scrambled"}),
        ("max_length", {"max_length": 16}),
    ]
    for name, options in changes:
        with pytest.raises(ValueError, match=rf"other settings \({name};"):
            evaluate(tmp_path, **options)
    assert stored(tmp_path) == before


def test_other_peoples_files_and_running_runs_are_not_overwritten(tmp_path):
    (tmp_path / "report.json").write_text("mine")
    with pytest.raises(ValueError, match=r"already holds a report\.json"):
        evaluate(tmp_path)
    with pytest.raises(ValueError, match="cannot use"):
        evaluate(tmp_path / "report.json")
    assert (tmp_path / "report.json").read_text() == "mine"
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another run"):
        evaluate(tmp_path)
