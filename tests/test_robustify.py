import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import proattention as pa
from proattention._adapters import interface
from proattention._adapters.install import is_robustified
from tests.adapters.models import Fused, close, differs, output, states, tiny, vectors


@pytest.mark.parametrize(
    ("layers", "rows"),
    [
        (None, [0, 1, 2, 3, 4, 5]),
        (1, [1]),
        (-1, [5]),
        (range(2, 4), [2, 3]),
        (np.array([0, 5]), [0, 5]),
        ("encoder", [0, 1]),
        ("*.encoder_attn", [3, 5]),
        ("layers.1", [1, 4, 5]),
        (["decoder.layers.0.self_attn", 0], [0, 2]),
    ],
)
def test_layers_are_chosen_by_number_or_path(layers, rows):
    model = pa.robustify(tiny("bart"), "l1", layers=layers)
    output(model)
    assert [row.index for row in pa.status(model) if row.reached] == rows
    assert [row.index for row in pa.status(model) if row.backend] == rows


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_layers_that_are_not_chosen_stay_exactly_plain(kind):
    def hidden(model):
        return model(torch.arange(3, 12)[None], output_hidden_states=True).hidden_states

    plain, robust = hidden(tiny(kind)), hidden(pa.robustify(tiny(kind), "l1", layers=1))
    assert torch.equal(robust[1], plain[1])
    assert differs(robust[2], plain[2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"penalty": "l2"}, "unknown penalty"),
        ({"penalty": pa.MCP}, "penalty must be"),
        ({"steps": -1}, "steps"),
        ({"layers": 2}, "no attention layer 2: the model has 2"),
        ({"layers": [0, "decoder"]}, "'decoder' matches no attention layer"),
        ({"layers": []}, "from 1 to"),
        ({"layers": range(10**12)}, "from 1 to"),
        ({"layers": 0.5}, "number or a glob"),
        ({"step_size": [1, 1, 1]}, "for 3 heads, but layers.0.self_attn has 4"),
        ({"step_size": [1, 1]}, "for 2 heads"),
        ({"backend": "cuda"}, "unknown backend"),
        ({"penalty": pa.Config(layers=0, overrides={1: {"steps": 1}})}, "none of the chosen"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(arguments, message):
    model = pa.robustify(tiny("llama"), "l1")
    robust = output(model)
    with pytest.raises(ValueError, match=message):
        pa.robustify(model, **arguments)
    assert torch.equal(output(model), robust)


@pytest.mark.parametrize("defended", [False, True])
def test_an_interrupted_call_changes_nothing(defended, monkeypatch):
    model = pa.robustify(tiny("bert"), "l1") if defended else tiny("bert")
    before, attach, calls = output(model), interface.attach, []

    def fail_on_the_second_layer(module, layer):
        calls.append(module)
        if len(calls) == 2:
            raise KeyboardInterrupt
        attach(module, layer)

    monkeypatch.setattr(interface, "attach", fail_on_the_second_layer)
    with pytest.raises(KeyboardInterrupt):
        pa.robustify(model, "mcp")
    assert is_robustified(model) == defended
    assert torch.equal(output(model), before)


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_a_second_call_replaces_the_first(kind):
    model = pa.robustify(pa.robustify(tiny(kind), "mcp"), "l1", layers=0)
    assert torch.equal(output(model), output(pa.robustify(tiny(kind), "l1", layers=0)))
    assert torch.equal(output(pa.restore(model)), output(tiny(kind)))


@pytest.mark.parametrize(
    ("name", "own", "given"),
    [("steps", 1, 0), ("step_size", [0, 1, 0, 1], 0.5), ("gradient", "plain", "detached")],
)
def test_an_argument_replaces_that_setting_of_a_config_in_every_layer(name, own, given):
    config = pa.Config(temperature=2, overrides={1: {name: own, "penalty": "l1"}})
    rows = pa.status(pa.robustify(tiny("bert"), config, **{name: given}))
    assert [getattr(row.settings, name) for row in rows] == [given, given]
    assert [row.settings.penalty for row in rows] == [pa.Huber(2), pa.L1()]
    assert [row.settings.temperature for row in rows] == [2, 2]


def test_layers_narrow_a_config_that_has_overrides_for_others():
    config = pa.Config("l1", overrides={0: {"steps": 1}, "layer.1": {"steps": 2}})
    model = pa.robustify(tiny("bert"), config, layers=1)
    assert [row.settings and row.settings.steps for row in pa.status(model)] == [None, 2]
    with pytest.raises(ValueError, match="'decoder' matches no attention layer"):
        pa.robustify(model, pa.Config(overrides={"decoder": {"steps": 1}}), layers=1)


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_heads_with_step_size_zero_stay_plain(kind):
    def first_attention(model):
        return model(torch.arange(3, 12)[None], output_attentions=True).attentions[0]

    plain = first_attention(tiny(kind, attn_implementation="eager"))
    robust = first_attention(pa.robustify(tiny(kind), "l1", step_size=[0, 1, 0, 1]))
    close(robust[:, ::2], plain[:, ::2])
    assert differs(robust[:, 1], plain[:, 1])


def test_disabled_nests():
    model = pa.robustify(tiny("bert"), "l1")
    with pa.disabled(model):
        with pa.disabled(model):
            pass
        assert states(model) == ["disabled"] * 2
    assert states(model) == ["robust"] * 2


def test_a_plain_model_may_be_disabled_restored_and_listed():
    model = tiny("bert")
    with pa.disabled(pa.restore(model)):
        assert pa.status(model).summary == "plain, 0 of 2 layers"
    assert pa.status(model).config is None


def test_a_model_without_attention_is_an_error():
    with pytest.raises(ValueError, match="no attention layer in Linear"):
        pa.robustify(nn.Linear(2, 2))
    with pytest.raises(ValueError, match=r"torch\.nn\.Module or a transformers pipeline; got str"):
        pa.robustify("bert-base-uncased")


@pytest.mark.parametrize(
    ("kind", "head", "delta"),
    [
        ("bert", "", 2),
        ("mpnet", "ForMaskedLM", 2),
        ("llama", "ForSequenceClassification", 10),
        ("bloom", "", 10),
        ("gpt2", "ForCausalLM", 10),
        ("bart", "ForSeq2SeqLM", 10),
        ("bart", "ForSequenceClassification", 4),
        ("t5", "", 24),
        ("t5", "ForTextEncoding", 2),
    ],
)
def test_the_default_suits_the_kind_of_model(kind, head, delta):
    penalty = pa.status(pa.robustify(tiny(kind, head))).config.penalty
    assert penalty == pa.Huber(delta)


def test_status_names_the_back_end_and_the_reason():
    model = pa.robustify(nn.Sequential(Fused(), Fused()), "mcp", layers=1, backend="tiled")
    assert pa.status(model)[1].backend is None
    output(model, vectors())
    assert str(pa.status(model)).splitlines() == [
        "#  layer  state   settings               back end  why",
        "0  0      plain   -                      -         not chosen",
        "1  1      robust  mcp(gamma=4), 3 steps  tiled     asked for by name",
        "attention covers false edges in a graph, and attacks that were made for another model.",
        "attention does not cover an attacker who can query this model with texts or images.",
        "mcp(gamma=4), 3 steps, 1 of 2 layers",
    ]


def test_zero_steps_are_not_shown_as_a_defence():
    assert "plain attention" in pa.status(pa.robustify(Fused(), steps=0)).summary


def test_a_torch_model_never_imports_transformers():
    script = (
        "import sys, torch, proattention as pa\n"
        "pa.status(pa.robustify(torch.nn.TransformerEncoderLayer(8, 2)))\n"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_config_that_is_plain_attention_draws_a_warning():
    model = tiny("bert")
    with pytest.warns(pa.UndefendedWarning, match="protects nothing"):
        pa.robustify(model, pa.Config(pa.Huber(), steps=0))
    with warnings.catch_warnings(action="error", category=pa.UndefendedWarning):
        pa.robustify(model, steps=0)
        pa.robustify(model, pa.Config(steps=0, overrides={0: {"temperature": 2}}))
