"""The defence survives whatever is done to a model, on each mechanism."""

import copy
import inspect
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch import nn

import proattention as pa
from tests.adapters.models import (
    Fused,
    Spelled,
    close,
    differs,
    encoder,
    output,
    states,
    text,
    tiny,
    vectors,
)

pytestmark = pytest.mark.filterwarnings("error::proattention.UndefendedWarning")

IDS, VECTORS = text()["input_ids"], vectors()
MODELS = {
    "interface": (lambda: tiny("bert", num_hidden_layers=1), IDS),
    "by depth": (lambda: tiny("albert", num_hidden_layers=2), IDS),
    "softmax": (lambda: tiny("mpnet", num_hidden_layers=1), IDS),
    "sdpa": (Fused, VECTORS),
    "torch.nn": (encoder, VECTORS),
}


@pytest.fixture(params=MODELS)
def case(request):
    """A plain model and its input."""
    build, x = MODELS[request.param]
    return build(), x


def defend(model):
    return pa.robustify(model, "l1", layers=-1)


def round_trip(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, round_trip])
def test_a_copy_is_defended_and_independent(case, duplicate):
    model, x = case
    plain, robust = output(model, x), output(defend(model), x)
    with pa.disabled(model):
        copied = duplicate(model)
    for parameter in pa.restore(model).parameters():
        parameter.data.zero_()
    assert torch.equal(output(copied, x), robust)
    assert "missed" not in states(copied)
    assert torch.equal(output(pa.restore(copied), x), plain)


@pytest.mark.integration
def test_a_pickle_runs_defended_in_a_fresh_process(tmp_path):
    cases = [(defend(build()), x) for build, x in MODELS.values()]
    torch.save([(model, x, output(model, x)) for model, x in cases], tmp_path / "models.pt")
    script = (
        "import sys, torch\n"
        "for model, x, robust in torch.load(sys.argv[1], weights_only=False):\n"
        "    y = model(x)\n"
        "    y = y if isinstance(y, torch.Tensor) else y[0]\n"
        "    torch.testing.assert_close(y, robust, atol=1e-4, rtol=1e-4)\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "models.pt"], check=True)


def test_threads_share_a_model(case):
    model, x = case
    bystander = Spelled()
    plain, robust = output(bystander, VECTORS), output(defend(model), x)
    with ThreadPoolExecutor(4) as pool:
        for ours, theirs in pool.map(
            lambda _: (output(model, x), output(bystander, VECTORS)), range(12)
        ):
            close(ours, robust, 1e-6)
            close(theirs, plain, 1e-6)


def test_an_interrupt_leaves_nothing_behind(case, monkeypatch):
    model, x = case
    robust = output(defend(model), x)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("proattention._settings.Settings.check_heads", interrupt)
        with pytest.raises(KeyboardInterrupt):
            output(model, x)
    with pytest.raises(KeyboardInterrupt), pa.disabled(model):
        interrupt()
    assert not torch.overrides.has_torch_function((x,))
    assert torch.equal(output(model, x), robust)


def test_weights_and_signatures_are_untouched(case):
    model, _ = case
    before = list(model.state_dict()), [inspect.signature(m.forward) for m in model.modules()]
    defend(model)
    after = list(model.state_dict()), [inspect.signature(m.forward) for m in model.modules()]
    assert after == before


@pytest.mark.integration
def test_a_compiled_model_follows_every_change(case):
    model, x = case
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    plain = output(compiled, x)
    robust = output(defend(model), x)
    assert differs(robust, plain)
    close(output(compiled, x), robust)
    with pa.disabled(compiled):
        close(output(compiled, x), plain)
    close(output(compiled, x), robust)
    other = output(pa.robustify(model, "mcp", steps=1), x)
    close(output(compiled, x), other)
    close(output(pa.restore(compiled), x), plain)


def test_a_data_parallel_replica_runs_its_own_weights(case):
    def replicate(module):
        replica = module._replicate_for_data_parallel()
        replica._modules = {name: replicate(child) for name, child in module.named_children()}
        replica._parameters = copy.deepcopy(module._parameters)
        return replica

    model, x = case
    robust, replica = output(defend(model), x), replicate(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert torch.equal(output(replica, x), robust)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused():
    with pytest.raises(ValueError, match=r"torch\.export"):
        torch.jit.script(defend(encoder()))


def test_export(case):
    model, x = case
    robust = output(defend(model), x)
    close(output(torch.export.export(model, (x,)).module(), x), robust)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["interface", "softmax"])
def test_onnx(name):
    runtime = pytest.importorskip("onnxruntime")
    build, x = MODELS[name]
    model = pa.robustify(build(), "l1", steps=1)
    program = torch.onnx.export(model, (x,), dynamo=True, verbose=False, optimize=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    exported = session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]
    close(torch.from_numpy(exported), output(model, x))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", ["bert", "deberta-v2"])
def test_gradient_checkpointing_with_dropout(kind, reentrant):
    def gradient(checkpointed):
        model = pa.robustify(tiny(kind), "l1").train()
        if checkpointed:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(**text())[0][..., 0].sum().backward()
        return model.get_input_embeddings().weight.grad

    close(gradient(True), gradient(False))


@pytest.mark.parametrize("first", ["robustify", "peft"])
@pytest.mark.parametrize(("kind", "target"), [("llama", "v_proj"), ("mpnet", "v")])
def test_lora(kind, target, first, tmp_path):
    peft = pytest.importorskip("peft")
    model = pa.robustify(tiny(kind), "l1") if first == "robustify" else tiny(kind)
    lora = peft.LoraConfig(r=2, target_modules=[target], init_lora_weights=False)
    model = peft.get_peft_model(model, lora).eval()
    robust = output(pa.robustify(model, "l1") if first == "peft" else model)
    with pa.disabled(model):
        assert differs(output(model), robust)
    with pytest.warns(pa.UndefendedWarning, match="will not hold the defence"):
        model.save_pretrained(tmp_path / "adapter")
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    close(output(pa.load(tmp_path / "merged")), robust)


@pytest.mark.parametrize("first", ["robustify", "offload"])
@pytest.mark.parametrize("kind", ["llama", "mpnet"])
def test_offload(kind, first):
    accelerate = pytest.importorskip("accelerate")
    plain, robust = output(tiny(kind)), output(pa.robustify(tiny(kind), "l1"))
    model = pa.robustify(tiny(kind), "l1") if first == "robustify" else tiny(kind)
    accelerate.cpu_offload(model, torch.device("cpu"))
    close(output(pa.robustify(model, "l1") if first == "offload" else model), robust)
    assert states(model) == ["robust"] * 2
    close(output(pa.restore(model)), plain)
    accelerate.hooks.remove_hook_from_submodules(pa.robustify(model, "l1"))
    close(output(model), robust)
    close(output(pa.restore(model)), plain)


def test_loading_with_a_device_map(tmp_path):
    pytest.importorskip("accelerate")
    model = pa.robustify(tiny("llama"), "l1")
    model.save_pretrained(tmp_path)
    places = {"embed_tokens": "cpu", "rotary_emb": "cpu", "layers": "disk", "norm": "cpu"}
    loaded = pa.load(tmp_path, device_map=places, offload_folder=tmp_path / "offload")
    close(output(loaded), output(model))


def test_a_forward_replaced_later_shows_in_the_status():
    model = pa.robustify(Spelled())
    model.forward = Spelled.forward.__get__(model)
    assert "forward was replaced" in pa.status(model)[0].reason


def test_pipeline(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine", "film"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    model = pa.robustify(tiny("bert", "ForSequenceClassification"), "l1")
    classify = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
    robust = classify("a fine film")[0]["score"]
    with pa.disabled(model):
        assert abs(classify("a fine film")[0]["score"] - robust) > 1e-3
    assert pa.status(classify).summary == pa.status(model).summary
    with pytest.raises(ValueError, match=r"pass its \.model"):
        pa.robustify(SimpleNamespace(model=model))
    classify.save_pretrained(tmp_path)
    close(output(pa.load(tmp_path)), output(model))


def test_state_dict_is_an_ordinary_one():
    buffer = io.BytesIO()
    torch.save(pa.robustify(nn.Sequential(Fused())).state_dict(), buffer)
    buffer.seek(0)
    assert list(torch.load(buffer, weights_only=True)) == ["0.project.weight", "0.project.bias"]
