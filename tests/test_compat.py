"""Private names of other libraries stay in one module, and a release may rename any of them."""

import ast
import importlib
import pickle
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch
import transformers
from torch import nn
from torch.autograd import forward_ad

import proattention as pa
from proattention import _rivals
from proattention._adapters import banded_mask, interface
from proattention._support import compat
from tests.adapters.models import Fused, close, differs, encoder, output, text, tiny, vectors

SOURCE = Path(pa.__file__).parent
# Of named tuples, sys, PyTorch Geometric and Ray.
OTHERS = {"_asdict", "_fields", "_replace", "_getframe", "_current_frames"}
OTHERS |= {"_alpha", "_cached", "_private"}
TRANSFORMS = [
    "torch._C._are_functorch_transforms_active",
    "torch.autograd.forward_ad._current_level",
]
DISPENSABLE = [
    *TRANSFORMS,
    "torch._C._is_any_autocast_enabled",
    "torch._C._is_tracing",
    "torch._C._len_torch_dispatch_stack",
    "torch._C.DisableTorchFunctionSubclass",
    "torch.utils._pytree.tree_map_only",
    "torch._assert_async",
]


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")


def private_names(tree):
    """In attributes, absolute imports and strings that spell a name, as `getattr` takes them."""
    fragments = {
        part for node in ast.walk(tree) if type(node) is ast.JoinedStr for part in node.values
    }
    for node in ast.walk(tree):
        paths = []
        if isinstance(node, ast.Attribute):
            paths = [node.attr]
        elif isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
            paths = [f"{getattr(node, 'module', '')}.{each.name}".strip(".") for each in node.names]
        elif isinstance(node, ast.Constant) and node not in fragments:
            paths = re.findall(r"\A\w[\w.]*\Z", str(node.value))
        for path in paths:
            if not path.lstrip("_").startswith("proattention"):
                yield from re.findall(r"\b_[a-zA-Z]\w*", path)


def test_no_other_module_uses_a_private_name_of_torch_or_transformers():
    trees = {path: ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}
    del trees[Path(compat.__file__)]
    ours = {name for tree in trees.values() for name in defined_names(tree)}
    found = {str(path): set(private_names(tree)) - ours - OTHERS for path, tree in trees.items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    ["torch._x.f()", "model._x = 1", "import torch._x", "from torch import _x", "getattr(m, '_x')"],
)
def test_the_scan_sees_each_spelling(line):
    tree = ast.parse(line)
    assert set(private_names(tree)) - set(defined_names(tree)) == {"_x"}


def test_the_pinned_releases_need_no_fallback():
    found = (compat.may_autocast, compat.dispatch_modes, compat.may_be_in_functorch)
    assert all(function.__module__.startswith("torch") for function in found)
    assert compat.HAS_LAZY_TENSORS
    assert not compat.may_be_in_forward_ad()
    assert not compat.may_be_compiled(nn.Identity())
    assert compat.may_be_compiled(torch.compile(nn.Identity()))


@pytest.fixture
def without():
    """Load the module as if torch lacked a name. torch's own code still needs it afterwards."""
    before = dict(vars(compat))

    def reload(path):
        warns = pytest.warns(UserWarning, match=re.escape(f"torch {torch.__version__}"))
        with pytest.MonkeyPatch.context() as patch, warns if path in TRANSFORMS else nullcontext():
            patch.delattr(path)
            importlib.reload(compat)

    yield reload
    vars(compat).update(before)


@pytest.mark.parametrize("path", DISPENSABLE)
def test_defended_calls_give_the_same_result_without(path, without):
    long = banded_mask.SHORTEST + 5
    cases = [
        (tiny("llama", max_position_embeddings=long), text(long)["input_ids"]),
        (encoder(), vectors()),
    ]
    plain = [output(model, inputs) for model, inputs in cases]
    wanted = [output(pa.robustify(model, "l1"), inputs) for model, inputs in cases]
    without(path)
    for (model, inputs), robust, undefended in zip(cases, wanted, plain, strict=True):
        close(output(model, inputs), robust)
        assert differs(robust, undefended)


@pytest.mark.parametrize("path", TRANSFORMS)
def test_transforms_and_input_checks_hold_without(path, without):
    x = torch.randn(2, 1, 2, 5, 4)

    def attend(each):
        return pa.attention(each, each, each)

    def results():
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(attend(forward_ad.make_dual(*x))).tangent
        return tangent, torch.vmap(attend)(x)

    wanted = results()
    without(path)
    torch.testing.assert_close(results(), wanted)
    with pytest.raises(ValueError, match="negative"):
        pa.aggregate(-torch.ones(5, 5), x[0, 0, 0])


def test_autocast_is_still_followed(without):
    without("torch._C._is_any_autocast_enabled")
    x = torch.randn(1, 2, 5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert pa.attention(x, x, x).dtype == torch.bfloat16


def test_what_has_no_fallback_names_the_release_of_torch(without):
    message = f"torch {torch.__version__.partition('+')[0]}.* no longer has"
    without("torch._assert_async")
    with pytest.raises(ValueError, match=message):
        compat.assert_in_graph(torch.tensor(True), "holds")
    without("torch.overrides._get_current_function_mode_stack")
    with pytest.raises(ValueError, match=message):
        pa.robustify(model := Fused())
    assert pa.status(model).config is None


def test_a_renamed_attention_field_never_leaves_a_model_undefended(monkeypatch):
    plain, stored = tiny("bert"), pickle.dumps(pa.robustify(tiny("bert")))
    monkeypatch.delattr(transformers.PreTrainedConfig, compat.ATTENTION_FIELD)
    monkeypatch.setattr(transformers.PreTrainedConfig, "__init__", lambda _: None)
    interface._register.cache_clear()  # as in a fresh process
    for change in (
        pa.robustify,
        lambda m: _rivals.install(m, "linear"),
        lambda _: pickle.loads(stored),
    ):
        with pytest.raises(ValueError, match=f"transformers {transformers.__version__} no longer"):
            change(plain)


def test_a_renamed_output_collector_breaks_no_call(monkeypatch):
    model, name = pa.robustify(tiny("bert"), "l1"), "transformers.utils.output_capturing"
    wanted = model(**text(), output_attentions=True)
    monkeypatch.setitem(sys.modules, name, ModuleType(name))
    close(model(**text()).last_hidden_state, wanted.last_hidden_state)
    torch.testing.assert_close(
        model(**text(), output_attentions=True).attentions, wanted.attentions
    )


def test_compiled_code_is_forgotten_by_the_public_route_too(monkeypatch):
    resets = []
    monkeypatch.setattr(torch.compiler, "reset", lambda: resets.append(1))
    monkeypatch.setitem(sys.modules, "torch._dynamo", ModuleType("renamed function"))
    compat.forget_compiled_code()
    monkeypatch.setitem(sys.modules, "torch._dynamo", None)  # a renamed module
    compat.forget_compiled_code()
    assert resets == [1, 1]


def test_renamed_attributes_have_cautious_answers():
    bare = SimpleNamespace(named_children=lambda: [("query", nn.Identity())])
    assert list(compat.child_names(bare)) == ["query"]
    assert compat.may_be_compiled(bare)
    assert not compat.unsaved_buffers(bare)
    assert not compat.saves_only_adapters(bare)
    assert compat.saves_only_adapters(SimpleNamespace(peft_config={}))
    sparse = SimpleNamespace(coalesce=torch.eye(2).to_sparse().coalesce)
    assert compat.stored_values(SimpleNamespace(to_sparse=lambda: sparse)).tolist() == [1, 1]
