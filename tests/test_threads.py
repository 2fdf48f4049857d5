"""Beside calling threads, a change of the defence is atomic."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import proattention as pa
from tests.adapters.models import Spelled, encoder, output, text, tiny, vectors
from tests.evaluation import fakes
from tests.evaluation.llm import generators

pytestmark = pytest.mark.filterwarnings(
    "error::proattention.UndefendedWarning", "ignore:.*nested tensors"
)

PADDING = torch.arange(7) >= torch.tensor([[7], [4]])
ATTENTIONS = [(), pa.L1(), pa.MCP(gamma=1)]


def classifier():
    model = tiny("bert", "ForSequenceClassification", vocab_size=len(fakes.tokenizer()))
    return transformers.pipeline("text-classification", model, tokenizer=fakes.tokenizer())


def generated(model):
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**text(left=True), **options).logits)


def scores(classify):
    found = classify(["awfull flim", "a graet story"], function_to_apply="none")
    return torch.tensor([each["score"] for each in found])


# Each has a way to build it, a call, and the defences that it is given.
CASES = {
    "interface": (lambda: tiny("bert"), output, ATTENTIONS),
    "torch.nn": (
        encoder, lambda m: output(m, vectors(), src_key_padding_mask=PADDING), ATTENTIONS,
    ),
    "generate": (lambda: tiny("llama", "ForCausalLM"), generated, ATTENTIONS),
    "pipeline": (classifier, scores, [(), pa.L1(), ["repair", pa.MCP(gamma=1)]]),
}  # fmt: skip
ACTIONS = st.lists(
    st.sampled_from([0, 1, 2, "restore", "disabled", "save"]), min_size=4, max_size=7
)


@contextmanager
def calling(call, count=3):
    """Threads call until the block ends. It yields their answers so far."""
    answers, done, interval = [], threading.Event(), sys.getswitchinterval()

    def work():
        while not done.is_set():
            answers.append(call())

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(count) as pool:
        workers = [pool.submit(work) for _ in range(count)]
        try:
            yield answers
        finally:
            done.set()
            sys.setswitchinterval(interval)
    [worker.result() for worker in workers]


def attributes_of(model):
    return [set(vars(each)) for each in (model, *getattr(model, "model", model).modules())]


def which(answer, expected):
    (index,) = (i for i, each in enumerate(expected) if torch.allclose(answer, each, atol=1e-5))
    return index


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=4)
@given(actions=ACTIONS)
def test_every_answer_is_that_of_one_defence(case, actions, tmp_path_factory):
    build, call, stacks = CASES[case]
    model, now = build(), 0
    expected = [call(pa.robustify(model, defence=stack)) for stack in stacks]
    attributes = attributes_of(pa.restore(model))
    with calling(lambda: call(model)) as answers:
        for action in actions:
            if action == "disabled":
                with pa.disabled(model):
                    assert which(call(model), expected) == 0
            elif action == "save" and now and case != "torch.nn":
                model.save_pretrained(folder := tmp_path_factory.mktemp("saved"))
                opened = (pa.pipeline if case == "pipeline" else pa.load)(folder)
                assert which(call(opened), expected) == now
            elif action != "save":
                now = 0 if action == "restore" else action
                pa.robustify(model, defence=stacks[now]) if now else pa.restore(model)
            assert which(call(model), expected) == now
    assert {which(answer, expected) for answer in answers} <= {0, 1, 2}
    assert attributes == attributes_of(pa.restore(model))


def test_threads_that_all_change_the_defence_never_see_the_plain_model():
    model = tiny("bert")
    expected = [output(pa.robustify(model, penalty)) for penalty in ("l1", "mcp")]
    with calling(lambda: output(pa.robustify(model, "l1"))) as answers:
        for _ in range(5):
            answers.append(output(pa.robustify(model, "mcp")))
    assert {which(answer, expected) for answer in answers} <= {0, 1}


def test_a_change_waits_for_a_call_of_the_plain_model_and_no_other_model_waits():
    model, other, inside, go_on = tiny("bert"), Spelled(), threading.Event(), threading.Event()
    plain = output(model)
    model.encoder.layer[0].register_forward_hook(
        lambda *_: inside.set() or (go_on.wait(30) and None)
    )
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(output, model)
        inside.wait()
        change = pool.submit(pa.robustify, model, "l1")
        output(pa.robustify(other, "l1"), vectors())
        time.sleep(0.05)
        assert not change.done()
        go_on.set()
    assert torch.equal(running.result(), plain)
    assert pa.status(change.result()).reached


def test_calls_that_pause_the_defence_themselves_do_not_wait_for_each_other():
    both = threading.Barrier(2, timeout=30)

    class Teacher(nn.Sequential):
        def forward(self, x):
            both.wait()
            with pa.disabled(self):
                return self[0](x)

    model = pa.robustify(Teacher(Spelled()), "l1")
    with ThreadPoolExecutor(2) as pool:
        for answer in pool.map(lambda _: output(model, vectors()), range(2), timeout=30):
            assert torch.equal(answer, output(Spelled(), vectors()))


def test_a_running_call_may_hand_a_part_to_another_thread(monkeypatch):
    monkeypatch.setattr("proattention._adapters.threads._PATIENCE", 0.01)
    inside = threading.Event()

    class Parallel(nn.Sequential):
        def forward(self, x):
            inside.set()
            time.sleep(0.1)  # the change begins
            return pool.submit(output, self[0], x).result(timeout=30)

    model = Parallel(Spelled())
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(model, vectors())
        inside.wait()
        pa.robustify(model, "l1")
    assert torch.equal(running.result(), output(Spelled(), vectors()))


def test_a_change_outwaits_a_slow_layer_but_not_an_endless_call_of_another_model(monkeypatch):
    monkeypatch.setattr("proattention._adapters.threads._PATIENCE", 0.05)
    inside, done = threading.Barrier(3, timeout=30), threading.Event()

    class Slow(nn.Module):
        def forward(self, x):
            inside.wait()
            time.sleep(0.3)
            return x

    class Endless(nn.Module):
        def forward(self):
            inside.wait()
            return done.wait(30)

    model = nn.Sequential(Slow(), Spelled())
    with ThreadPoolExecutor(2) as pool:
        running, endless = pool.submit(model, vectors()), pool.submit(Endless())
        inside.wait()
        pa.robustify(model, "l1")
        done.set()
    assert endless.result()
    assert torch.equal(running.result(), output(Spelled(), vectors()))


def test_the_perplexity_filters_plain_pass_leaves_other_threads_defended():
    model, seen = generators.generator("llama"), []
    chat = transformers.pipeline("text-generation", model, tokenizer=generators.tokenizer())
    stack = ["perplexity-filter:mean=0.1,window=0.1", pa.L1()]
    pa.robustify(chat, defence=stack)

    def call_from_another_thread(*_):
        hook.remove()
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(output, model.model).result())
        seen.append(output(model.model))

    robust = output(model.model)
    hook = model.lm_head.register_forward_hook(call_from_another_thread)
    chat("Hi there", max_new_tokens=1)
    assert [torch.equal(each, robust) for each in seen] == [True, False]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_with_a_scripted_part_changes_beside_its_calls():
    model = nn.Sequential(torch.jit.trace(nn.Tanh(), vectors()), Spelled())
    expected = [output(model, vectors()), output(pa.robustify(model, "l1"), vectors())]
    x = vectors()
    with calling(lambda: output(model, x), 1) as answers:
        answers.append(output(pa.robustify(pa.restore(model), "l1"), x))
    assert {which(answer, expected) for answer in answers} <= {0, 1}
