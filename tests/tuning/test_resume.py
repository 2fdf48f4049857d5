import itertools
import json
from types import SimpleNamespace

import pytest
import torch

import proattention as pa
from proattention._runs.folder import read_checkpoint, write_checkpoint
from proattention.tuning import _optimiser, _selection
from proattention.tuning._run import Folder
from tests.evaluation.image.fakes import photos
from tests.tuning import planted

QUICK = {"report": False, "descent_steps": 5}
RUNS = {
    "text": lambda **more: planted.tune(data=planted.reviews(16), **QUICK | more),
    "images": lambda **more: planted.quietly(planted.Twitchy(), photos(20, (14,)), **QUICK | more),
    "graphs": lambda **more: planted.quietly(
        planted.graph_model(), planted.graph(), attack_steps=2, **QUICK | more
    ),
}


@pytest.fixture(autouse=True)
def no_choosing(monkeypatch):
    monkeypatch.setattr(_optimiser, "SECONDS_BETWEEN_SAVES", 0)

    def last_snapshot(self, fixed):
        return self._config(self.parameters.whole(-1)), {"best": {}, "attacked": 100}

    monkeypatch.setattr(_selection.Selection, "run", last_snapshot)


def interrupt(run, out, step, **options):
    keep = Folder.keep

    def keep_and_stop(self, state):
        keep(self, state)
        if state.position["step"] == step:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Folder, "keep", keep_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run(out=out, **options)


def state_of(out):
    return read_checkpoint(out / "tuning/state.safetensors")


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_a_resumed_run_ends_where_an_unbroken_one_does(run, tmp_path, capsys):
    whole = run(out=tmp_path / "whole")
    interrupt(run, tmp_path / "broken", step=2)
    assert run(out=tmp_path / "broken", progress=True) == whole
    assert "Resuming: 40%" in capsys.readouterr().err
    first, second = (state_of(tmp_path / name).tensors for name in ("whole", "broken"))
    assert first["values/output_gain"].any()
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_time_already_spent_counts(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(_optimiser, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    options = {"descent_steps": None, "minutes": 0.5}
    RUNS["images"](out=tmp_path / "whole", **options)
    interrupt(RUNS["images"], tmp_path / "broken", step=4, **options)
    RUNS["images"](out=tmp_path / "broken", **options)
    whole, broken = (state_of(tmp_path / name).position["step"] for name in ("whole", "broken"))
    assert 4 < broken <= whole + 1 < 12


def test_a_finished_run_only_adds_its_report(tmp_path, monkeypatch):
    first = RUNS["text"](out=tmp_path, holdout=2)
    monkeypatch.delattr(_optimiser.Optimiser, "run")
    again = RUNS["text"](out=tmp_path, holdout=2, report=True)
    assert again == first
    assert "do not confirm a gain" in again.summary
    assert not again.helps


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    run, path = RUNS["images"], tmp_path / "tuning/state.safetensors"
    interrupt(run, tmp_path, step=1)
    with pytest.raises(ValueError, match=r"other settings \(attacker"):
        run(out=tmp_path, attacker="direct")
    state = state_of(tmp_path)
    write_checkpoint(path, state._replace(position=state.position | {"format": 2}))
    with pytest.raises(ValueError, match="in format 2"):
        run(out=tmp_path)
    path.write_bytes(b"cut short")
    with pytest.raises(ValueError, match="is damaged"):
        run(out=tmp_path)
    pa.Config("l1").save(tmp_path)
    with pytest.raises(ValueError, match=r"already holds a proattention\.json"):
        run(out=tmp_path)
    assert json.loads((tmp_path / "proattention.json").read_text())["penalty"] == {"name": "l1"}
