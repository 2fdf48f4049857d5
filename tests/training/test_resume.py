import errno
import json
import pickle
import shutil

import pytest
import safetensors.torch
import torch

import proattention as pa
from proattention.training import Result, _pool
from proattention.training._folder import CHECKPOINT
from tests.evaluation import fakes
from tests.training.samples import distance, interrupt_after, train

STACKED = {
    "method": "ta-vat", "attacks": "deepwordbug", "attack_rows": 12, "penalty": "mcp", "epochs": 2,
    "learning_rate": 1e-3, "checkpoint_minutes": 0,
}  # fmt: skip


def figures(result):
    return [epoch | {"seconds": 0} for epoch in result.epochs]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module", autouse=True)
def _short_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_pool, "WINDOWS_IN_A_ROUND", 1)
        yield


@pytest.fixture(scope="module")
def whole(trained, tmp_path_factory):
    return train(trained, tmp_path_factory.mktemp("whole"), **STACKED)


@pytest.fixture
def stopped(untrained, tmp_path, monkeypatch):
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        train(untrained, tmp_path, checkpoint_minutes=0)
    return tmp_path


# Three steps, two rounds of attack, and then four or five steps.
@pytest.mark.parametrize("checkpoints", [1, 3, 4, 7])
def test_a_resumed_run_ends_bit_for_bit_the_same(
    trained, whole, tmp_path, monkeypatch, checkpoints
):
    interrupt_after(monkeypatch, checkpoints)
    with pytest.raises(KeyboardInterrupt):
        train(trained, tmp_path, **STACKED)
    for owner, name in ((torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("a pickle was read"))
    saves = []
    monkeypatch.setattr("proattention.training._run.write_checkpoint", lambda *_: saves.append(1))
    resumed = train(trained, tmp_path, **STACKED)
    assert distance(resumed, whole) == 0
    assert figures(resumed) == figures(whole)
    assert whole.epochs[1]["added"] > 3
    assert checkpoints + len(saves) == 3 + 2 + -(-whole.epochs[1]["rows"] // 8)  # no work twice


def test_attacks_on_a_random_attention_resume_with_the_same_draws(trained, tmp_path, monkeypatch):
    options = {"attention": "median-of-means", "attacks": "deepwordbug", "clean_epochs": 0}
    whole = train(trained, tmp_path / "whole", **options)
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        train(trained, tmp_path / "out", checkpoint_minutes=0, **options)
    assert distance(train(trained, tmp_path / "out", **options), whole) == 0


def test_token_pooling_resumes_with_its_batch_statistics(vit, photos, tmp_path, monkeypatch):
    options = {"attention": "token-pooling", "checkpoint_minutes": 0}
    whole = train(vit, tmp_path / "whole", photos, **options)
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        train(vit, tmp_path / "out", photos, **options)
    assert distance(train(vit, tmp_path / "out", photos, **options), whole) == 0


def test_a_finished_run_holds_no_pickle_and_is_not_run_again(trained, whole):
    before = contents(whole.folder)
    assert {name.rpartition(".")[2] for name in before} <= {"json", "safetensors", "txt", "lock"}
    assert CHECKPOINT not in before
    assert json.loads(before["run.json"])["format"] == json.loads(before["training.json"])["format"]
    assert train(trained, whole.folder, **STACKED) == whole == Result.load(whole.folder)
    assert contents(whole.folder) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"epochs": 2}, "epochs"),
        ({"seed": 1}, "seed"),
        ({"method": "freelb"}, "method"),
        ({"penalty": "l1"}, "defence"),
        ({"attention": "linear"}, "attention"),
        ({"data": fakes.reviews(24, seed=2)}, "examples"),
        ({"new_head": True}, "new_head"),
    ],
)
def test_other_settings_are_refused(untrained, stopped, change, named):
    before = contents(stopped)
    with pytest.raises(ValueError, match=f"other settings.*{named}"):
        train(untrained, stopped, **change)
    assert contents(stopped) == before


def test_the_model_may_move_but_not_change(untrained, trained, stopped, tmp_path_factory):
    with pytest.raises(ValueError, match=r"other settings \(model"):
        train(trained, stopped)
    moved = shutil.copytree(untrained, tmp_path_factory.mktemp("moved") / "model")
    assert train(moved, stopped, accumulate=2, precision="bf16").epochs


def test_nothing_of_the_users_is_overwritten(untrained, whole, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    copy = shutil.copytree(untrained, tmp_path / "model")
    before = contents(copy), contents(whole.folder)
    for model, out, message in [
        (untrained, tmp_path, "already holds model"),
        (untrained, tmp_path / "notes.txt", "cannot use"),
        (copy, copy, "already holds config.json"),
        (whole.folder, whole.folder, "other settings"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(model, out)
    assert (contents(copy), contents(whole.folder)) == before
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_damaged_checkpoint_is_named(untrained, stopped):
    path = stopped / CHECKPOINT
    tensors = {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}
    del tensors["model.classifier.bias"]
    for content in (path.read_bytes()[:-9], pickle.dumps({}), safetensors.torch.save(tensors)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{CHECKPOINT} is damaged"):
            train(untrained, stopped)
    path.unlink()
    assert train(untrained, stopped).epochs


@pytest.mark.parametrize("name", ["run.json", "training.json"])
def test_a_newer_format_is_refused(trained, whole, tmp_path, name):
    path = shutil.copytree(whole.folder, tmp_path / "out") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        train(trained, path.parent, **STACKED)


def test_a_full_disk_at_the_end_loses_nothing(untrained, tmp_path, monkeypatch):
    def full(*_, **__):
        raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")

    with monkeypatch.context() as patch:
        patch.setattr("transformers.modeling_utils.PreTrainedModel.save_pretrained", full)
        with pytest.raises(OSError, match="space") as raised:
            train(untrained, tmp_path)
    assert raised.value.errno == errno.ENOSPC
    monkeypatch.setattr("proattention.training._session.train_to_end", None)
    assert pa.load(train(untrained, tmp_path).folder).num_labels == 2
