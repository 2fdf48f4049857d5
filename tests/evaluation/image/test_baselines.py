import pickle
from dataclasses import replace

import pytest
import torch
import transformers

import proattention as pa
from proattention import _rivals
from proattention._reports.sentences import sentence
from proattention._runs.request import Request
from proattention._tasks.registry import open_task
from proattention.defences._registry import DefenceChoice
from proattention.defences._target import afresh, gradients_of
from tests.evaluation.image import fakes
from tests.rivals.models import build

PIXELS = fakes.photos(2)[0]


def vit(rival=None, names=fakes.COLOURS, side=8, mean=0.5):
    model = build("vit", rival, id2label=dict(enumerate(names)), image_size=side)
    size = {"height": side, "width": side}
    return model, transformers.ViTImageProcessorPil(size=size, image_mean=[mean] * 3)


def column(report, defence):
    return [row | {"defence": None} for row in report.results if row["defence"] == defence]


def task_of(baselines):
    model, processor = vit()
    defence, options = DefenceChoice.of(penalty="l1"), {"processor": processor}
    return open_task(
        Request(model, fakes.photos(), "pgd", baselines, defence, batch_size=2, options=options)
    )


def on_a_worker(task, name):
    """One model of the task, once for each of its gradients."""
    return gradients_of(pickle.loads(pickle.dumps(task.executor)).targets[name])


def gradient(target):
    pixels = PIXELS.clone().requires_grad_()
    return torch.autograd.grad(target(pixels)[:, 0].sum(), pixels)[0]


def test_settings_and_modules_are_attacked_like_the_models_that_they_equal():
    baselines = {"settings": pa.Config("mcp"), "module": fakes.Colours()}
    report = fakes.evaluate(baselines=baselines, epsilon="4/255", attack_steps=2)
    assert column(report, "settings") == column(report, "robust")
    assert column(report, "module") == column(report, "plain")
    checks = report.to_dict()["checks"]
    reweighted = [check["defence"] for check in checks if check["check"] == "other gradients"]
    assert reweighted == ["robust", "settings"]


def test_the_other_gradients_are_skipped_only_if_no_layer_reweights():
    baselines = {
        "none": pa.Config("l1", steps=0, temperature=2, damping=0.5),
        "one": pa.Config("l1", steps=0, overrides={0: {"steps": 1}}),
    }
    with task_of(baselines) as task:
        targets = {name: gradients_of(task.executor.targets[name]) for name in baselines}
    assert [len(targets[name]) for name in baselines] == [1, 3]
    exact = targets["none"]["exact"]
    for mode in ("detached", "plain"):
        assert torch.equal(gradient(replace(exact, gradient=mode)), gradient(exact))


def test_a_saved_model_brings_its_own_size_normalisation_classes_and_pooling(tmp_path):
    model, processor = vit("token-pooling", fakes.COLOURS[::-1], side=4, mean=0.2)
    for part in (pa.robustify(model, "l1"), processor):
        part.save_pretrained(tmp_path)
    small = torch.nn.functional.interpolate(PIXELS, (4, 4), mode="bilinear", antialias=True)
    with task_of({"other": tmp_path}) as task:
        targets = on_a_worker(task, "other")
    assert list(targets) == ["exact", "detached", "plain"]
    expected = model((small - 0.2) / 0.5).logits.flip(1)
    torch.testing.assert_close(targets["exact"](PIXELS), expected, atol=1e-4, rtol=0)
    assert "token-aware pooling and l1" in task.settings["baselines"]["other"]["summary"]
    assert any("4x4 pixels" in sentence(finding) for finding in task.findings)


@pytest.mark.parametrize("name", sorted(set(_rivals.ATTENTIONS) - {"median-of-means"}))
def test_gradients_go_through_the_rival_itself(name):
    with task_of(name) as task:
        target = on_a_worker(task, name)["exact"]
    model = vit(name)[0]
    expected = gradient(lambda pixels: model(2 * pixels - 1).logits)
    torch.testing.assert_close(gradient(target), expected, atol=1e-3, rtol=1e-3)


def test_a_random_attention_also_meets_averaged_gradients_and_a_fixed_draw():
    with task_of("median-of-means") as task:
        exact, averaged, fixed = on_a_worker(task, "median-of-means").values()
    assert torch.equal(averaged(PIXELS), exact(PIXELS))
    assert not torch.allclose(gradient(averaged), gradient(exact))
    assert not torch.allclose(afresh(exact)(PIXELS), exact(PIXELS))
    steps = [(target(PIXELS + 1e-6) - target(PIXELS)).abs().max() for target in (fixed, exact)]
    assert steps[0] < 1e-3 < steps[1]


def test_a_random_attention_is_scored_both_ways_at_each_budget():
    model, processor = vit()
    with torch.no_grad():
        data = PIXELS, model(2 * PIXELS - 1).logits.argmax(1)
    options = {"baselines": "median-of-means", "epsilon": "1/255,8/255", "processor": processor}
    report = fakes.evaluate("fgsm", data, model, **options)
    rows = [row for row in column(report, "median-of-means") if "redrawn" in row]
    assert [row["attack"] for row in rows] == ["fgsm", "worst"] * 2
    for row in rows:
        way = "winning_query" if row["attack"] == "worst" else "redrawn"
        assert row["accuracy"] == row[way]["accuracy"]
