"""Fitting settings by gradient, and watching attention, through every mechanism."""

import copy

import pytest
import torch

import proattention as pa
from proattention._adapters.install import differentiated
from proattention._adapters.probes import learning, residual_scales, watching
from proattention._ops.learnable import Learnable
from proattention._settings import Settings
from tests.adapters.mechanisms import ADJUSTED, KINDS, PER_HEAD, example
from tests.adapters.models import close, differs, output, text, tiny


def learnable(**given):
    settings = Settings(**given)
    rows = torch.tensor(settings.coefficients).view(-1, 5).T
    adjustments = {
        name: torch.tensor(given[name]).requires_grad_() for name in given if name in ADJUSTED
    }
    return Learnable(settings.steps, *(row.clone().requires_grad_() for row in rows), **adjustments)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_learning_matches_the_config_and_reaches_every_number(kind, steps):
    model, run, adjusted = example(kind)
    model.requires_grad_(False)
    given = {"penalty": pa.HuberMCP([0.1, 0.2, 0.3, 0.4], 20), "steps": steps, **adjusted}
    row = len(pa.status(model)) - 1
    expected = run(pa.robustify(model, pa.Config(steps=0, overrides={row: given})))
    numbers = learnable(**given)
    plain = run(pa.restore(model))
    with learning(model, {row: numbers}):
        found = run(model)
        with torch.no_grad():
            close(run(model), expected)
        with torch.autocast("cpu", torch.bfloat16):
            coarse = run(model)
    close(found, expected)
    assert differs(found, plain)
    assert torch.equal(run(model), plain)
    names = [*adjusted, *(("gain", "shift", "step_size") if steps else ())]
    for result in (found, coarse):
        loss = (result * torch.randn(result.shape)).sum()
        for grad in torch.autograd.grad(loss, [getattr(numbers, name) for name in names]):
            assert grad.isfinite().all()
            assert grad.abs().min() > 0


@pytest.mark.parametrize("kind", ["fused", "spelled", "gat"])
def test_the_gradients_match_finite_differences(kind):
    model, run, adjusted = example(kind)
    numbers = learnable(penalty=pa.Huber([1, 2, 1, 2]), steps=2, step_size=0.7, **adjusted)
    names = ["gain", "shift", "low", "high", "step_size", *adjusted]
    pa.robustify(model.double())

    def loss(*tensors):
        with learning(model, {0: Learnable(2, **dict(zip(names, tensors, strict=True)))}):
            return run(model).sin().sum()

    tensors = [getattr(numbers, name).detach().double().requires_grad_() for name in names]
    assert torch.autograd.gradcheck(loss, tensors, fast_mode=True)


def test_only_fitting_a_penalty_takes_the_dense_route():
    model = pa.robustify(tiny("bert"))
    rows = {0: learnable(steps=0, temperature=[2.0] * 4), 1: learnable(steps=1)}
    with learning(model, rows):
        model(**text())
        assert [row.backend for row in pa.status(model)] == ["sdpa", "reference"]
        output(model)
        assert [row.backend for row in pa.status(model)] == ["sdpa", "native"]


def test_learning_sees_updates_and_keeps_the_layers_gradient_mode():
    model, run, _ = example("fused")
    numbers = learnable(penalty="l1", temperature=[1.0] * 4)
    copied = pa.robustify(copy.deepcopy(model), "l1", temperature=3, gradient="plain")
    with learning(model, {0: numbers}), differentiated(model, "plain"):
        with torch.no_grad():
            numbers.temperature.fill_(3)
        close(*(torch.autograd.grad(run(m).sum(), m.project.weight)[0] for m in (model, copied)))


def test_what_cannot_be_learned_is_refused_and_changes_nothing():
    model = pa.robustify(tiny("bert"), layers=0)
    before, hot = output(model), learnable(steps=0, temperature=[2.0] * 4)
    for rows, message in [
        ({0: hot, 1: hot}, "row 1 of status"),
        ({0: learnable(temperature=[2.0] * 3)}, "for 3 heads"),
    ]:
        with pytest.raises(ValueError, match=message), learning(model, rows):
            pass
    assert torch.equal(output(model), before)
    with pytest.raises(ValueError, match="need gain"):
        Learnable(1)
    with pytest.raises(ValueError, match="must be \\(heads,\\)"):
        Learnable(0, temperature=torch.ones(4), damping=torch.ones(3))


@pytest.mark.parametrize("kind", KINDS)
def test_watching_reports_each_row_and_changes_nothing(kind):
    model, run, adjusted = example(kind)
    plain, seen = [], []
    with watching(model, plain.append):
        run(model)
    assert pa.status(model).config is None
    expected = run(pa.robustify(model, "l1", **adjusted))
    with watching(model, seen.append):
        assert torch.equal(run(model), expected)
    run(model)
    assert [each.row for each in seen] == list(range(len(pa.status(model))))
    first = seen[0]
    assert first.settings == pa.status(model)[0].settings
    assert first.weights.shape[1] == first.values.shape[1] == len(PER_HEAD["temperature"])
    close(first.plain, plain[0].weights)
    assert differs(first.plain, first.weights)


def test_the_weights_that_are_watched_are_the_models_own():
    model, seen = tiny("bert", attn_implementation="eager"), []
    expected = model(**text(), output_attentions=True).attentions
    with watching(model, seen.append):
        output(model)
    for each, weights in zip(seen, expected, strict=True):
        close(each.plain, weights)


@pytest.mark.parametrize("kind", ["bert", "deberta-v2", "llama"])
def test_residual_scales_leave_padding_out(kind):
    model, inputs, seen = tiny(kind), text(), []
    with watching(model, seen.append):
        for ids, mask in zip(*inputs.values(), strict=True):
            output(model, ids[None, mask == 1])
    residuals = [
        (each.plain * torch.cdist(each.plain @ each.values, each.values)).sum(-1)[0]
        for each in seen
    ]
    found = residual_scales(model, lambda: model(**inputs))
    assert list(found) == [0, 1]
    for row, scales in found.items():
        close(scales, torch.cat(residuals[row::2], -1).mean(-1))


def test_residual_scales_on_a_graph():
    model, run, _ = example("gat")
    seen = []
    with watching(model, seen.append):
        run(model)
    _, weights, _, values, _, targets = seen[0]
    by_node = []
    for node in targets.unique():
        a, v = weights[targets == node], values[targets == node]
        by_node.append((a * (v - (a * v).sum(0)).norm(dim=-1, keepdim=True)).sum(0)[:, 0])
    close(residual_scales(model, lambda: run(model))[0], torch.stack(by_node).mean(0))
