import copy
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import proattention as pa
from proattention._models import precision
from proattention._models.batching import Batcher
from proattention._runs.progress import Progress
from proattention._runs.task import Meter
from proattention.tuning import _method, _passes, _selection
from proattention.tuning._parameters import OFF, FittedChoice, Parameters
from proattention.tuning._problem import Goal, Setting
from tests.evaluation import fakes

TOKENS = torch.arange(5, 17).view(2, 6)


@pytest.fixture
def parameters():
    config = fakes.bert_config(num_hidden_layers=2, initializer_range=0.5)
    model = _passes.working_copy(transformers.BertForSequenceClassification(config))
    problem = SimpleNamespace(model=model, calibrate=lambda: model(TOKENS), try_padding=list)
    return Parameters(problem, list(_method.PARAMETERS))


def test_the_parameters_start_at_the_plain_model_and_each_has_a_gradient(parameters):
    values = {name: x.requires_grad_() for name, x in parameters.plain().items()}
    with pa.disabled(parameters.model):
        plain = parameters.model(TOKENS).logits
    with parameters.learning(values):
        logits = parameters.model(TOKENS).logits
    torch.testing.assert_close(logits, plain, atol=1e-4, rtol=0)
    logits[:, 0].sum().backward()
    assert all(x.grad.all() for name, x in values.items() if name != "delta")


def test_the_saved_settings_are_the_fitted_ones(parameters):
    values = {name: torch.rand_like(x) for name, x in parameters.plain().items()}
    with parameters.learning(values):
        fitted = parameters.model(TOKENS).logits
    parameters.apply(pa.Config.from_dict(parameters.config(values, parameters.whole()).to_dict()))
    torch.testing.assert_close(parameters.model(TOKENS).logits, fitted, atol=0.03, rtol=0)
    parameters.apply(parameters.config(values, FittedChoice(0, 0.5, (OFF, 1))))
    off, on = pa.status(parameters.model)
    assert (off.state, on.settings.steps) == ("plain", 1)
    assert on.settings.damping == pytest.approx(values["damping"][2:] / 2, abs=1e-3)


def test_bfloat16_spares_the_logits_and_the_users_model():
    if precision.BFLOAT16 not in precision.precisions_on(torch.device("cpu")):
        pytest.skip("this processor has no bfloat16")
    model, x = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256)), torch.randn(4, 256)
    exact, working = copy.deepcopy(model)(x), _passes.working_copy(model)
    assert 0 < (working(x) - exact).abs().max() < 0.02
    assert not torch.equal(working(x), working(x).bfloat16().float())
    assert torch.equal(model(x), exact)


def test_recomputing_gives_the_same_rows_and_gradient():
    weight, items = torch.tensor(2.0, requires_grad=True), [3.0, 1.0, 4.0, 2.0]
    for recompute in (False, True):
        rows = _passes.differentiable(
            Batcher(2, torch.device("cpu")),
            lambda batch: torch.tensor(batch) * weight**2,
            items,
            list(map(int, items)),
            recompute,
        )
        assert rows.tolist() == [12, 4, 16, 8]
        assert torch.autograd.grad(rows.sum(), weight) == (40,)


class Scripted:
    """Parameters and a problem in one. Of 100 rows, a choice has the first few right."""

    parts, layers, steps, model = 1, (0,), 1, None

    def __init__(self, clean, attacked):
        self.scripts, self.choice = {"clean": clean, "attacked": attacked}, None

    def select(self, monkeypatch, attacker="worst", max_clean_loss=1.0, fixed=()):
        monkeypatch.setattr(_selection, "disabled", lambda model: nullcontext(self.apply(None)))
        goal = Goal(attacker, max_clean_loss, None, 1, None, 0, ())
        setting = Setting(None, Meter(), Progress(False))
        return _selection.Selection(self, self, [{}], goal, setting).run(fixed).config

    def whole(self, snapshot):
        return FittedChoice(snapshot, 1.0, (1,))

    def config(self, values, choice):
        return choice

    def apply(self, choice):
        self.choice = choice

    def clean(self, part):
        return np.arange(100) < (self.scripts["clean"](self.choice) if self.choice else 90)

    def attack(self, part, standing, plain):
        return self.choice

    def survivors(self, part, standing, finds):
        aimed = self.choice in finds
        right = self.scripts["attacked"](self.choice, aimed) if self.choice else 40
        return standing & (np.arange(100) < right)


def test_the_clean_allowance_holds(monkeypatch):
    scripted = Scripted(lambda c: 90 - 5 * c.kept, lambda c, aimed: 40 + 30 * c.kept)
    assert scripted.select(monkeypatch, max_clean_loss=5).kept == 1
    assert 0.4 <= scripted.select(monkeypatch, max_clean_loss=2).kept <= 0.5
    assert scripted.select(monkeypatch, max_clean_loss=0) is None


def test_a_choice_that_only_dodges_the_pool_loses_to_the_plain_model(monkeypatch):
    scripted = Scripted(lambda choice: 90, lambda choice, aimed: 40 if aimed else 80)
    assert scripted.select(monkeypatch, "worst") is None
    assert scripted.select(monkeypatch, "direct") is None
    assert scripted.select(monkeypatch, "transfer") is not None


def test_fixed_settings_win_only_if_they_do_better(monkeypatch):
    paper = pa.Config("mcp")
    for right, wins in ((60, False), (70, True)):
        scripted = Scripted(lambda c: 90, lambda c, aimed, n=right: n if c == paper else 60)
        assert (scripted.select(monkeypatch, fixed=[paper]) == paper) is wins


def test_a_lead_of_one_row_is_put_down_to_luck(monkeypatch):
    assert Scripted(lambda choice: 90, lambda choice, aimed: 41).select(monkeypatch) is None


def test_the_fit_gives_way_only_to_a_clearly_better_choice():
    fitted, other = FittedChoice(0, 1.0, (0, 0)), FittedChoice(0, 0.5, (0, -1))
    rows = np.arange(100)
    for survivors, winner in (
        ((rows >= 8) & (rows < 60), fitted),  # 2 ahead, of 18 that differ
        (rows < 60, other),
        (rows < 50, other),  # the same rows, for less
    ):
        assert _selection._best({fitted: rows < 50, other: survivors}) == winner
