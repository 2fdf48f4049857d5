import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import masking_utils as rules

import proattention as pa
from proattention._adapters import banded_mask
from proattention._adapters.banded_mask import BandedMask
from proattention._adapters.interface import ConfigView
from tests.adapters.models import close, config, output, text, tiny

PREDICATES = [
    rules.causal_mask_function,
    rules.bidirectional_mask_function,
    rules.sliding_window_causal_mask_function(3),
    rules.sliding_window_bidirectional_mask_function(2),
]
LONG = banded_mask.SHORTEST + 5


def masks(implementation="sdpa", **changes):
    """Ours, and the one that transformers makes."""
    request = {"batch_size": 2, "q_length": LONG, "kv_length": LONG, "allow_is_causal_skip": False}
    request |= {"mask_function": rules.causal_mask_function} | changes
    view = ConfigView(config("bert", attn_implementation=implementation))
    usual = rules.ALL_MASK_ATTENTION_FUNCTIONS[implementation]
    return banded_mask.banded_mask(config=view, **request), usual(**request)


@settings(max_examples=30)
@given(st.sampled_from(PREDICATES), st.integers(0, 9), st.integers(0, 5), st.integers(0, 9))
def test_parts_mean_what_the_usual_mask_means(predicate, q_offset, kv_offset, more_keys):
    keys = LONG + more_keys
    padding = torch.rand(2, keys + kv_offset) > 0.2
    ours, usual = masks(
        mask_function=predicate, attention_mask=padding, kv_length=keys, q_offset=q_offset,
        kv_offset=kv_offset,
    )  # fmt: skip
    keep, first, last = ours.parts(LONG, keys)
    assert keep.shape == (2, 1, 1, keys)
    keep = keep.expand_as(usual)
    keep = keep if first is None else keep.triu(first)
    assert torch.equal(keep if last is None else keep.tril(last), usual)


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_other_code_sees_the_usual_mask(implementation):
    ours, usual = masks(implementation)
    assert (ours.shape, ours.ndim, ours.dtype) == (usual.shape, 4, usual.dtype)
    assert ours.built is None
    assert torch.equal(ours + torch.ones(LONG), usual + torch.ones(LONG))
    assert torch.equal(torch.cat([ours, ours])[2:], usual)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_edit_in_place_is_honoured(mode):
    with mode():
        ours, _ = masks("eager")
        ours[0, 0, 0, 5] = 7.0
        assert ours.parts(LONG, LONG)[0][0, 0, 0, 5] == 7.0


def test_an_unknown_rule_gets_the_dense_mask():
    rule = rules.and_masks(rules.causal_mask_function, lambda b, h, q, k: k % 2 == 0)
    ours, usual = masks(mask_function=rule)
    assert not isinstance(ours, BandedMask)
    assert torch.equal(ours, usual)


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.square = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for x in tree_leaves(result):
            if type(x) is torch.Tensor and x.shape[-2:] == (LONG, LONG) and 0 not in x.stride():
                self.square = True
        return result


@pytest.mark.parametrize("kind", ["bert", "llama", "mistral", "modernbert", "gpt_oss"])
def test_long_padded_input_needs_no_square_tensor(kind, monkeypatch):
    model, inputs = pa.robustify(tiny(kind), "l1"), text(LONG)
    real = model.config
    with Shapes() as seen:
        light = output(model, **inputs)
    assert not seen.square
    assert model.config is real
    monkeypatch.setattr(banded_mask, "SHORTEST", 10**6)
    with Shapes() as seen:
        close(light, output(model, **inputs))
    assert seen.square


@pytest.mark.parametrize("reentrant", [False, True])
def test_plain_layers_and_checkpointing_beside_a_banded_mask(reentrant):
    def gradient(model):
        model.train()(**text(LONG), use_cache=False)[0][..., 0].sum().backward()
        return model.embed_tokens.weight.grad

    model = pa.robustify(tiny("llama"), "l1", layers=0)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    close(gradient(model), gradient(pa.robustify(tiny("llama"), "l1", layers=0)))


@pytest.mark.parametrize("cache", ["static", None])
def test_generation_from_a_long_prompt(cache, monkeypatch):
    model = pa.robustify(tiny("mistral", "ForCausalLM"), "l1")

    def logits():
        return model.generate(
            **text(LONG, left=True), max_new_tokens=2, cache_implementation=cache,
            output_logits=True, return_dict_in_generate=True,
        ).logits  # fmt: skip

    light = logits()
    monkeypatch.setattr(banded_mask, "SHORTEST", 10**6)
    close(light, logits())
