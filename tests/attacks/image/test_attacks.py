"""Each attack on a linear model, where the best possible attack is known."""

from functools import partial

import numpy as np
import pytest
import torch

from proattention._runs.task import Meter
from proattention._tasks.image.runner import Clock, ImageAttackRunner
from proattention.attacks.image._corruptions import CORRUPTIONS
from proattention.attacks.image._gradient import _reviews, apgd, fgsm, patch, pgd
from proattention.attacks.image._spaces import Ball, OnePatch
from proattention.attacks.image._square import _move_mass, _tiles, square

WEIGHTS = torch.randn(3, 8, 12, generator=torch.Generator().manual_seed(0))
GREY = torch.full((4, 3, 8, 12), 0.5)


def linear(images, weights=WEIGHTS, lead=1000):
    """Class 0 leads by so much that cross-entropy is flat, and that no attack ends early."""
    harm = ((images - 0.5) * weights).sum((1, 2, 3))
    return torch.stack([0 * harm + lead, harm], dim=1)


def run(search, space, model=linear, images=GREY, others=None):
    labels = torch.zeros(len(images), dtype=torch.long)
    runner = ImageAttackRunner(
        model, images, labels, space, others or {}, Clock(Meter(), lambda: None)
    )
    search(runner, space, [np.random.default_rng(row) for row in range(len(images))])
    return runner


@pytest.mark.parametrize("ball", [Ball(0.1), Ball(0.5, "l2")], ids=["linf", "l2"])
@pytest.mark.parametrize(
    ("search", "share"),
    [
        (fgsm, 0.999),
        (partial(pgd, steps=10), 0.97),
        (partial(apgd, steps=20), 0.99),
        (partial(square, queries=400), 0.25),
    ],
    ids=["fgsm", "pgd", "apgd", "square"],
)
def test_attacks_come_near_the_optimum_within_the_budget(search, share, ball):
    runner = run(search, ball)
    optimum = ball.radius * WEIGHTS.flatten().norm(1 if ball.norm == "linf" else 2)
    assert (linear(runner.best)[:, 1] >= share * optimum).all()
    assert (ball.size(runner.best - GREY) <= ball.radius + 1e-6).all()
    assert not runner.clipped.any()


def test_apgd_shortens_its_steps_to_reach_a_peak_inside_the_ball():
    peak = 0.5 + 0.03 * WEIGHTS.clamp(-2, 2)

    def bowl(images):
        harm = -(images - peak).square().sum((1, 2, 3))
        return torch.stack([0 * harm + 1, harm], dim=1)

    found = run(partial(apgd, steps=100), Ball(0.1), bowl).best
    assert (found - peak).abs().max() < 0.003
    assert list(_reviews(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_size_of_a_gradient_does_not_change_an_l2_step(scale):
    ball = Ball(1, "l2")
    torch.testing.assert_close(ball.ascent(scale * WEIGHTS[None]), ball.ascent(WEIGHTS[None]))


def test_the_l2_square_search_keeps_its_whole_budget_in_use():
    rng = np.random.default_rng(0)
    change = _tiles((3, 11, 17), rng)
    for side in (11, 6, 3, 1):
        _move_mass(change, side, rng)
        assert np.linalg.norm(change) == pytest.approx(1)


def test_a_patch_goes_where_it_harms_most_and_nowhere_else():
    weights = WEIGHTS.clone()
    weights[:, 4:, 8:] *= 10
    search = partial(patch, steps=10, restarts=2)
    runner = run(search, OnePatch(4), partial(linear, weights=weights))
    expected = GREY.clone()
    expected[:, :, 4:, 8:] = weights[:, 4:, 8:] > 0
    torch.testing.assert_close(runner.best, expected)
    assert not runner.clipped.any()


@pytest.mark.parametrize("space", [Ball(0.1), Ball(0.5, "l2"), OnePatch(3)])
@pytest.mark.parametrize("wild", [9.0, float("inf"), float("nan")])
def test_the_runner_holds_any_image_to_the_limits(space, wild):
    images = torch.rand(4, 3, 8, 12)
    runner = run(
        lambda victim, *_: victim.loss(wild * WEIGHTS.expand_as(images)), space, images=images
    )
    change = runner.best - images
    assert runner.clipped.all()
    assert 0 <= runner.best.min() <= runner.best.max() <= 1
    if isinstance(space, Ball):
        assert (space.size(change) <= space.radius + 1e-6).all()
    else:
        assert (change.any(1).sum((1, 2)) <= 9).all()


def test_an_example_is_attacked_until_it_fools_every_model_that_still_matters():
    weak, strong = (partial(linear, lead=lead) for lead in (1, 15))
    watched = torch.tensor([True, True, False, False])
    search = partial(pgd, steps=40, noisy=False)
    runner = run(search, Ball(0.1), weak, others={"strong": (strong, watched)})
    assert runner.won.all()
    assert strong(runner.best).argmax(1).tolist() == [1, 1, 0, 0]
    assert runner.queries[2] == 2 < runner.queries[0] < 40


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_grows_with_its_severity(name, channels):
    corrupt, strengths = CORRUPTIONS[name]
    image = torch.nn.functional.interpolate(torch.rand(1, channels, 8, 10), (40, 50))[0]
    mild, severe = (corrupt(image, s, np.random.default_rng(0)).clamp(0, 1) for s in strengths[::4])
    assert mild.shape == image.shape
    assert 0 < (mild - image).abs().mean() < (severe - image).abs().mean()
