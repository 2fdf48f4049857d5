"""Views are scored once, in bounded batches, with decisions that no batch can turn."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from proattention.defences import NotCertified, Target, _views
from proattention.defences._views import Views, rounding_of, too_costly


def counting(calls, logits=lambda number, batch: [0.0, number]):
    def run(inputs):
        calls.append(len(inputs))
        return np.array([logits(float(text), inputs) for (text,) in inputs])

    return Views(Target("text", nn.Module(), run, 2), lambda number: (str(number),), at_once=4)


def test_each_distinct_view_is_scored_once_in_bounded_batches():
    views = counting(calls := [])
    keys = [1, 2, 1, 3, 4, 5, 6, 2, 7]
    assert views(keys)[:, 1].tolist() == views(keys)[:, 1].tolist() == keys
    assert calls == [3, 3, 1]
    assert views([]).shape == (0, 2)


def test_views_are_made_lazily_and_few_are_kept(monkeypatch):
    monkeypatch.setattr(_views, "MOST_VIEWS_KEPT", 2)
    views = counting(calls := [])
    assert next(views.batches(range(1, 10**12)))[0] == [1, 2, 3, 4]
    assert (calls, len(views._known)) == ([4], 2)


def test_a_batch_cannot_turn_a_near_tie():
    views = counting([], lambda number, batch: [1e-5 * (len(batch) - 1), number])
    assert views([1e-6, -1e-6, 5]).argmax(1).tolist() == [1, 0, 1]


def test_images_are_stacked():
    target = Target("images", nn.Module(), lambda pixels: pixels.flatten(1), 2)
    assert Views(target, lambda n: torch.tensor([[[0.0, n]]]))([1, -1]).argmax(1).tolist() == [1, 0]


def test_half_precision_widens_what_counts_as_a_tie():
    assert rounding_of(nn.Linear(1, 1).bfloat16()) == 0.125 > rounding_of(nn.Linear(1, 1))


def test_so_do_float32_products_that_may_be_narrowed():
    torch.set_float32_matmul_precision("medium")
    try:
        assert rounding_of(nn.Linear(1, 1)) == 0.125
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("home", "state"),
    [
        ("torch.ao.nn.quantized.dynamic", {}),
        ("bitsandbytes.nn", {}),
        ("transformers", {"config": SimpleNamespace(quantization_config={"quant_method": "fp8"})}),
        ("transformers", {"rope_type": "longrope"}),
    ],
)
def test_a_model_whose_rows_meet_scores_each_view_alone(home, state):
    def run(inputs):
        return np.array([[9.0 * (len(inputs) - 1), 1]] * len(inputs))

    vars(layer := type("Layer", (nn.Module,), {"__module__": home})()).update(state)
    views = Views(Target("text", nn.Sequential(layer), run, 2))
    assert views([("a",), ("b",)]).argmax(1).tolist() == [1, 1]


def test_scores_that_are_not_numbers_decide_nothing():
    with pytest.raises(ValueError, match="NaN"):
        counting([])(["nan"])


def test_a_costly_proof_is_refused_with_the_reason():
    assert too_costly(10, 10, "") is None
    refusal = too_costly(2000, 10, "shorten it")
    assert isinstance(refusal, NotCertified)
    assert not refusal
    assert refusal.reason == "a proof would take 2,000 views, and the limit is 10; shorten it"
