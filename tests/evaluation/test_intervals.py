import numpy as np
import pytest

from proattention._reports.intervals import paired, wilson


def test_wilson_matches_known_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson(20, 20)[1] == 1


@pytest.mark.parametrize("n", [10, 50, 400])
@pytest.mark.parametrize(("up", "down"), [(0.01, 0.01), (0.1, 0.1), (0.2, 0.02), (0, 0.4)])
def test_the_paired_interval_covers_the_true_gain(n, up, down):
    draws = np.random.default_rng(0).multinomial(n, [up, down, 1 - up - down], 2000)
    intervals = [paired(gained, lost, n) for gained, lost, _ in draws.tolist()]
    assert np.mean([low <= up - down <= high for low, high in intervals]) > 0.935


def test_a_few_lucky_examples_are_no_gain_and_pairing_narrows_the_interval():
    assert paired(4, 0, 50)[0] < 0 < paired(8, 0, 50)[0]
    low, high = paired(0, 0, 1000)
    assert -0.003 < low < 0 < high < 0.003
