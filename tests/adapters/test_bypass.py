"""A call that goes around the defence warns, and `status` shows it. No other call warns."""

import copy
import functools
import types

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as sdpa

import proattention as pa
from tests.adapters.models import Fused, Mixer, Spelled, close, output, states, text, tiny, vectors
from tests.evaluation import fakes

pytestmark = pytest.mark.filterwarnings("error::proattention.UndefendedWarning")

X = vectors()


def kernel_forward(self, hidden_states, attention_mask=None, **_):
    """What kernel-patching code puts in place of BERT's."""
    parts = (self.query, self.key, self.value)
    q, k, v = (part(hidden_states).unflatten(-1, (4, -1)).transpose(1, 2) for part in parts)
    return sdpa(q, k, v, attention_mask).transpose(1, 2).flatten(2), None


def patch_instance(block, monkeypatch):
    block.self.forward = types.MethodType(kernel_forward, block.self)


def patch_class(block, monkeypatch):
    monkeypatch.setattr(type(block.self), "forward", kernel_forward)


def patch_in_disguise(block, monkeypatch):
    run = functools.partial(kernel_forward, block.self)
    block.self.forward = functools.wraps(block.self.forward)(lambda *a, **k: run(*a, **k))


def patch_parent(block, monkeypatch):
    block.forward = lambda hidden, *_, **__: (block.output(hidden, hidden), None)


def reassign_config(block, monkeypatch):
    block.self.config = tiny("bert").config


def replace_module(block, monkeypatch):
    block.self = tiny("bert").encoder.layer[1].attention.self


each_change = pytest.mark.parametrize(
    "change",
    [patch_instance, patch_class, patch_in_disguise, patch_parent, reassign_config, replace_module],
)


def fails_every_time(call):
    for _ in range(3):
        with pytest.raises(pa.UndefendedWarning):
            call()


@each_change
def test_a_warning_that_is_an_error_stops_every_call(change, monkeypatch):
    model = pa.robustify(tiny("bert"), "l1")
    change(model.encoder.layer[1].attention, monkeypatch)
    fails_every_time(lambda: output(model))
    assert states(model)[1] != "robust"


def test_it_also_stops_every_call_around_a_pipeline():
    classify = transformers.pipeline(
        "text-classification", fakes.classifier(), tokenizer=fakes.tokenizer()
    )
    pa.robustify(classify)
    fails_every_time(lambda: classify.model(torch.tensor([[5, 6, 7]])))
    assert classify("a great film")


@each_change
def test_a_layer_that_is_changed_later_warns_in_its_next_call(change, monkeypatch):
    model = pa.robustify(tiny("bert"), "l1")
    output(model)
    change(model.encoder.layer[1].attention, monkeypatch)
    with pytest.warns(pa.UndefendedWarning, match=r"attention\.self runs undefended"):
        output(model)
    assert states(model)[1] != "robust"
    output(model)  # once is enough


@pytest.mark.parametrize("change", [patch_instance, patch_class])
def test_status_sees_a_replaced_forward_before_any_call_and_robustify_defends_it(
    change, monkeypatch
):
    model = pa.robustify(tiny("bert"), "l1")
    robust = output(model)
    change(model.encoder.layer[1].attention, monkeypatch)
    assert pa.status(model)[1].reason == "its forward was replaced after robustify"
    close(output(pa.robustify(model, "l1")), robust)
    assert states(model) == ["robust"] * 2


def test_a_layer_is_robust_again_when_the_patch_is_gone(monkeypatch):
    model = pa.robustify(tiny("bert"), "l1")
    patch_class(model.encoder.layer[0].attention, monkeypatch)
    with pytest.warns(pa.UndefendedWarning):
        output(model)
    monkeypatch.undo()
    output(model)
    assert states(model) == ["robust"] * 2


def test_a_forward_that_was_taken_earlier_is_defended_or_warns():
    class Block(Mixer):
        def forward(self, x):
            return sdpa(*self.project(x).chunk(3, -1))

    model, helped = Block(), Fused()
    serve, serve_helped = model.forward, helped.forward
    robust = pa.robustify(helped, "l1")(X)
    assert torch.equal(serve_helped(X), robust)  # it attends in another method
    pa.robustify(model, "l1").project(X)  # a part may be called alone
    with pytest.warns(pa.UndefendedWarning, match="taken before robustify"):
        serve(X)
    assert states(model) == ["missed"]


def test_layers_that_the_model_leaves_out_or_loses_draw_no_warning():
    model = pa.robustify(tiny("t5"), "l1")
    hidden = model.encoder(**text())
    own = model.forward
    model.forward = lambda **inputs: own(**inputs)  # replaced, but it leads to the layers
    model(encoder_outputs=hidden, decoder_input_ids=text()["input_ids"])
    pa.restore(model.encoder)
    del model.decoder.block[1]
    output(model)
    assert states(model) == ["plain"] * 2 + ["robust"] * 2


TABLE = {"fused": lambda q, k, v: sdpa(q, k, v, scale=1.0)}


class InClassTable(Mixer):
    kinds = TABLE

    def mix(self, *parts):
        return self.kinds["fused"](*parts)


class InGlobalTable(Mixer):
    def mix(self, *parts):
        return TABLE["fused"](*parts)


class InOwnList(Mixer):
    def __init__(self):
        super().__init__()
        self.kinds = [TABLE["fused"]]

    def mix(self, *parts):
        return self.kinds[0](*parts)


@pytest.mark.parametrize("kind", [InClassTable, InGlobalTable, InOwnList])
def test_attention_in_a_table_of_functions_is_defended(kind):
    close(output(pa.robustify(kind(), "l1"), X), output(pa.robustify(Fused(), "l1"), X))


class ByLogarithms(Mixer):
    def mix(self, q, k, v):
        return (q @ k.mT).log_softmax(-1).exp() @ v


class HandedItsFunction(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(32, 96)

    def forward(self, x, attend):
        return attend(*self.qkv(x).chunk(3, -1))


@pytest.mark.parametrize("kind", [ByLogarithms, HandedItsFunction])
def test_attention_that_cannot_be_read_is_listed(kind):
    with pytest.warns(pa.UndefendedWarning, match="1 of 2 attention layers stay undefended"):
        model = pa.robustify(nn.ModuleList([Fused(), kind()]), "l1")
    assert states(model) == ["robust", "missed"]


@pytest.mark.integration
@pytest.mark.parametrize("first", ["compile", "robustify"])
@pytest.mark.parametrize("kind", ["spelled", "fused", "bert"])
def test_a_compiled_forward_is_defended_once_and_draws_no_warning(kind, first):
    torch.compiler.reset()
    model = {"spelled": Spelled, "fused": Fused, "bert": lambda: tiny("bert")}[kind]()
    inputs = () if kind == "bert" else (X,)
    robust = output(pa.robustify(copy.deepcopy(model), "l1"), *inputs)
    layer = model.encoder.layer[0].attention.self if kind == "bert" else model
    if first == "robustify":
        pa.robustify(model, "l1")
    layer.forward = torch.compile(layer.forward, backend="eager")
    close(output(pa.robustify(model, "l1") if first == "compile" else model, *inputs), robust)
    assert set(states(model)) == {"robust"}


def test_fx_is_refused_where_it_would_trace_the_plain_code():
    model = pa.robustify(Spelled(), "l1")
    with pytest.raises(ValueError, match=r"torch\.fx would trace the plain code"):
        torch.fx.symbolic_trace(model)
    assert repr(model) == repr(Spelled())


def test_restoring_a_shallow_copy_warns():
    model = pa.robustify(tiny("bert"), "l1")
    pa.restore(copy.deepcopy(model))
    with pytest.warns(pa.UndefendedWarning, match="shallow copy"):
        pa.restore(copy.copy(model))


@pytest.mark.parametrize("defence", ["repair", "windows:flag=0"])
@pytest.mark.parametrize("around", ["model", "pipeline"])
def test_a_call_around_the_defended_pipeline_warns(defence, around):
    model, tokenizer = fakes.classifier(), fakes.tokenizer()
    ours, other = (
        transformers.pipeline("text-classification", model, tokenizer=tokenizer) for _ in range(2)
    )
    bare = other if around == "pipeline" else lambda x: model(**tokenizer(x, return_tensors="pt"))
    pa.robustify(ours, defence=defence)(["good film", "awful plot"])
    pa.evaluate(ours, fakes.reviews(2), "none", progress=False)
    with pa.disabled(ours):
        bare("good film")
    with pytest.warns(pa.UndefendedWarning, match="this call goes around the defence"):
        bare("good film")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("defence", ["repair", "windows:flag=0", "isolate"])
@pytest.mark.parametrize(
    "export",
    [
        torch.jit.trace,
        pytest.param(torch.export.export, marks=pytest.mark.integration),
        pytest.param(torch.onnx.export, marks=pytest.mark.integration),
    ],
)
def test_an_export_that_would_lose_the_defence_is_refused(defence, export):
    task, model = "text-classification", fakes.classifier()
    if defence == "isolate":
        task, model = "text-generation", tiny("llama", "ForCausalLM")
    tokenizer = copy.deepcopy(fakes.tokenizer())  # a generator's pipeline changes its padding
    pa.robustify(transformers.pipeline(task, model, tokenizer=tokenizer), defence=defence)
    with pytest.raises((ValueError, torch.onnx.OnnxExporterError), match="WITHOUT the defence"):
        export(model, (torch.tensor([[5, 6, 7]]),))
