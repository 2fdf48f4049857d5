"""Consensus on images, and the patch attacks that are aimed at it."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers

import proattention as pa
from proattention._data.images.pixels import to_pillow
from proattention._models.image import ImageClassifier
from proattention._runs.task import Meter
from proattention._tasks.image.insider import Insider
from proattention._tasks.image.runner import Clock, ImageAttackRunner
from proattention.attacks.image._attention_patch import attention_patch, drawn
from proattention.attacks.image._gradient import patch
from proattention.attacks.image._spaces import OnePatch
from proattention.defences._consensus import patches
from proattention.defences._target import Target, certificate_of, wrapped
from tests.contracts import models
from tests.evaluation.heads.samples import codes
from tests.evaluation.image import fakes
from tests.evaluation.image.test_baselines import vit

DEFENCE = pa.Consensus(patch=2, windows=3)
PHOTOS = fakes.photos(2, leads=(4, 12))
evaluate = partial(fakes.evaluate, data=PHOTOS, penalty=None, defence=DEFENCE, attack_steps=3)


class TwoMarks(torch.nn.Module):
    """It knows class 1 by a mark at either end of the last row. Bright pixels say class 0."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, pixels):
        marks = (0.5 - pixels[:, 0, -1, [0, -1]]).sum(1).detach()  # which no gradient shows
        return torch.stack([0.1 + 10 * (pixels[:, 1] - 0.5).sum((1, 2)), marks], dim=1)


def marked():
    image = torch.full((1, 3, 8, 8), 0.5)
    image[:, 0, -1, [0, -1]] = 0
    return image


def target_of(model, *stack, classes=3):
    return wrapped(Target("images", model, ImageClassifier(model, None), classes), stack)


def attacked(search, target, images, labels, **effort):
    space, clock = OnePatch(2), Clock(Meter(), lambda: None)
    runner = ImageAttackRunner(target, images, labels, space, {}, clock)
    search(runner, space, [np.random.default_rng(0) for _ in images], restarts=1, **effort)
    return runner


def test_by_default_it_meets_a_patch_of_its_size_which_beats_only_the_plain_model():
    report = evaluate(None, data=fakes.photos(2, leads=(4, 8)))
    (attack,) = report.settings["attacks"]
    assert (attack["name"], attack["limits"]["patch_size"]) == ("attention-patch", 2)
    assert report.accuracy("worst", "plain") == 0
    assert report.accuracy("certified") == report.accuracy("worst") == 1
    assert "2 by 2" in next(iter(report.examples()))["certified"]["robust"]


@pytest.mark.parametrize(
    ("attack", "options"), [("patch", {"patch_size": 6}), ("pgd", {"epsilon": "40/255"})]
)
def test_an_attack_outside_the_threat_may_beat_a_certified_image(attack, options):
    report = evaluate(attack, **options)
    assert (report.accuracy("certified"), report.accuracy("worst")) == (1, 0)


@pytest.mark.parametrize("search", [patch, attention_patch])
def test_a_patch_goes_where_the_proof_fails(search):
    target, labels = target_of(TwoMarks(), DEFENCE, classes=2), torch.tensor([1])
    assert target(marked()).argmax() == 1
    assert "two windows" in certificate_of(target, marked()[0]).reason
    assert attacked(search, target, marked(), labels, steps=2).won.all()
    assert not attacked(search, target.__call__, marked(), labels, steps=2).won.any()


def test_a_certified_image_that_falls_stops_the_run(monkeypatch):
    monkeypatch.setattr(patches.Patches, "weak_point", lambda *_: (7, 1))
    monkeypatch.setattr(patches, "weakest_first", lambda *_: [])
    with pytest.raises(ValueError, match="certificate of consensus is unsound"):
        evaluate("patch", data=(marked(), torch.tensor([1])), model=TwoMarks())


def test_the_gradient_is_that_of_the_scores():
    target = target_of(fakes.Colours().double(), DEFENCE)
    pixels, change = PHOTOS[0].clone().requires_grad_(), torch.zeros_like(PHOTOS[0])
    change[:, 0, :4] = 1e-3
    (gradient,) = torch.autograd.grad(target(pixels)[:, 0].sum(), pixels)
    moved = (target(PHOTOS[0] + change) - target(PHOTOS[0] - change))[:, 0].sum() / 2
    assert float((gradient * change).sum()) == pytest.approx(float(moved), rel=0.01)
    assert moved > 1e-3


@pytest.mark.parametrize(("defence", "paused"), [("none", False), ("mcp", False), ("mcp", True)])
def test_the_attention_patch_draws_more_attention_than_the_plain_one(defence, paused):
    model = models.pipeline("images").model
    model = model if defence == "none" else pa.robustify(model, defence)
    model.classifier.bias.data[0] = 100  # so that no search ends early
    target = Target("images", model, ImageClassifier(model, None), 3, paused=paused)
    seen = []

    def noting(images):
        seen.append(images.detach())
        return target(images)

    clock, labels, space = Clock(Meter(), lambda: None), torch.tensor([0, 0]), OnePatch(2)
    insider, totals = Insider(target), []
    assert [tuple(each.shape) for each in insider.attention(PHOTOS[0])] == [(2, 4, 4)] * 2
    for search in (patch, attention_patch):
        runner = ImageAttackRunner(noting, PHOTOS[0], labels, space, {}, clock, insider)
        runner.weak_points = lambda: [(3, 3)] * 2
        search(runner, space, [np.random.default_rng(0) for _ in labels], steps=8, restarts=1)
        mask = (seen[-1] != PHOTOS[0]).any(1, keepdim=True)
        totals.append(drawn(insider.attention(seen[-7]), mask).sum())
    assert totals[1] > totals[0]
    assert pa.status(model).config == (None if defence == "none" else pa.Config("mcp"))


def test_a_model_without_attention_gets_the_plain_patch_and_the_report_says_so():
    report = evaluate("attention-patch", data=(marked(), torch.tensor([1])), model=TwoMarks())
    assert report.accuracy("worst") == 0
    assert "no_attention_to_draw" in codes(report)


def test_a_pipeline_measures_the_patch_after_resizing():
    classify = pa.robustify(models.pipeline("images"), defence=[DEFENCE, pa.MCP()])
    classify.model.classifier.bias.data[1] = 100
    (proof,) = pa.certify(classify, to_pillow(torch.rand(3, 30, 40)))
    assert (proof.label, proof.certified) == ("green", True)
    assert "after resizing to 8 by 8" in proof.threat


def test_a_baseline_of_another_size_masks_its_own_pixels_and_gets_no_certificate():
    (model, processor), (other, reader) = vit(), vit(side=12)
    seen = []
    other.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    large = transformers.pipeline("image-classification", other, image_processor=reader)
    pa.robustify(large, defence=DEFENCE)
    report = evaluate(
        "none", model=model, processor=processor, baselines={"large": large}, attack_steps=None
    )
    assert all(list(each["certified"]) == ["robust"] for each in report.examples())
    assert "scaled_uncertified" in str(report.to_dict()["findings"])
    assert (seen[-1][0, 0] == 0).sum() >= 4 * 4  # a window of its own, with sharp edges


def test_an_image_that_the_patch_fills_or_a_proof_that_is_too_costly_is_refused():
    target = target_of(fakes.Colours(), pa.Consensus(patch=8))
    assert "too small for a patch of 8" in certificate_of(target, PHOTOS[0][0]).reason
    with pytest.raises(ValueError, match="too small for a patch of 8"):
        target(PHOTOS[0])
    costly = target_of(fakes.Colours(), pa.Consensus(patch=2, windows=16))
    assert "32,896 views" in certificate_of(costly, torch.zeros(3, 64, 64)).reason


@pytest.mark.parametrize(("logit", "label"), [(9, "rude"), (-9, "")])
def test_the_one_label_of_an_image_model_is_certified_as_on_or_off(logit, label):
    classify, photo = models.pipeline("images"), to_pillow(models.photos(1)[0][0])
    classify.model.config.id2label = {0: "rude"}
    classify.model.classifier = torch.nn.Linear(16, 1).eval()
    torch.nn.init.constant_(classify.model.classifier.bias, logit)
    (proof,) = pa.certify(pa.robustify(classify, defence=DEFENCE), photo)
    assert (proof.label, proof.certified) == (label, True)
    assert "at no other" in pa.certify(classify, photo, threshold=0.9)[0].reason
