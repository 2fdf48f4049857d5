import json

import pytest
import torch

import proattention as pa
from proattention._tasks.graph import splits as _splits
from tests.evaluation.graph.samples import small_graph
from tests.evaluation.image.fakes import photos
from tests.tuning import planted

IMAGES = photos(45, leads=(12, 14, 16))


def choice_in(out):
    return json.loads((out / "tuning/choice.json").read_text())


def test_a_twitchy_image_model_gains_on_held_out_images():
    pixels, labels = (torch.cat((each, each[:5])) for each in IMAGES)
    tuned = planted.quietly(planted.Twitchy(), (pixels, labels), attack_steps=3)
    assert tuned.helps
    assert tuned.report.settings["epsilon"] == ["1/255"]
    assert tuned.report.settings["tuning"]["rows"]["duplicates"] > 0
    assert len(list(tuned.report.examples())) == 18


def test_image_attacks_with_searches_of_their_own_are_tuned_against(tmp_path):
    options = {"attack_steps": 2, "descent_steps": 3, "report": False, "batch_size": 2}
    attacks = ["fgsm", "patch", "corruptions"]
    planted.quietly(planted.Twitchy(), IMAGES, attacks, limit=12, out=tmp_path, **options)
    assert choice_in(tmp_path)["tuning"]["steps_taken"] == 3


def test_a_gullible_graph_model_gains_and_test_labels_choose_nothing(tmp_path):
    data, options = planted.graph(), {"epsilon": "40%", "attack_steps": 4, "descent_steps": 16}
    tuned = planted.quietly(planted.graph_model(), data, out=tmp_path / "true", **options)
    assert tuned.helps
    assert tuned.network is None
    data.y[data.test_mask] = 0
    blind = planted.quietly(planted.graph_model(), data, report=False, **options)
    assert blind == tuned


def test_a_graph_with_only_test_nodes_is_refused():
    data = planted.graph()
    del data.train_mask, data.val_mask, data.test_mask
    with pytest.raises(ValueError, match="test nodes are never used"):
        planted.quietly(planted.graph_model(), data)


def test_gat_is_trained_once_and_handed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(_splits, "EPOCHS", 5)
    data = small_graph()
    tuned = planted.quietly("gat", data, attack_steps=1, descent_steps=1, out=tmp_path)
    assert len(list((tmp_path / "models").glob("gat-*.safetensors"))) == 1
    guesses = pa.robustify(tuned.network, tuned)(data.x, data.edge_index).argmax(1)
    accuracy = float((guesses == data.y)[data.test_mask].float().mean())
    assert accuracy == pytest.approx(tuned.report.accuracy("clean"))
