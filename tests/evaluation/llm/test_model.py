import numpy as np
import pytest
import torch

import proattention as pa
from proattention._models.verbalizer import Verbalizer
from proattention._runs.options import LANGUAGE, RULES
from proattention._support.kinds import TEXT
from proattention._tasks.registry import recognise
from tests.adapters.models import tiny
from tests.evaluation.llm.generators import SPACED, TEMPLATE, generator, language_model

KINDS = ["llama", "gpt2", "t5", "bart"]
PROMPTS = ["Hi", "A much longer prompt", "In between"]


@pytest.mark.parametrize("kind", KINDS)
def test_scores_are_the_models_own_likelihoods_whatever_the_batch(kind):
    lm, replies = language_model(kind), ["yes indeed", "no", "nu", "yet", "y"]
    pa.robustify(lm.model, "l1")
    pairs = [(prompt, reply) for prompt in PROMPTS for reply in replies]
    expected = []
    for prompt, reply in pairs:
        given, wanted = lm.encode(prompt), lm.tokens(reply)
        ids, labels = given, wanted
        if not lm.encoder_decoder:
            ids, labels = given + wanted, [-100] * len(given) + wanted
        loss = lm.model(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss
        expected.append(-loss.item() * len(wanted))
    np.testing.assert_allclose(lm.score(*zip(*pairs, strict=True)), expected, rtol=1e-4)
    with pa.disabled(lm.model):
        assert not np.allclose(lm.score(*zip(*pairs, strict=True)), expected, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_replies_are_greedy_whatever_the_batch_and_the_checkpoints_settings(kind):
    lm = language_model(kind)
    pa.robustify(lm.model, "l1")
    lm.model.generation_config.update(do_sample=True, repetition_penalty=5.0, num_beams=2)
    if kind == "bart":
        lm.model.generation_config.forced_bos_token_id = 7
    prompts = [lm.encode(prompt) for prompt in PROMPTS]
    for prompt, reply in zip(prompts, lm.generate_tokens(prompts, 5), strict=True):
        assert len(reply) == 5 - (kind == "bart")
        assert lm.predict([(prompt, reply)])[0].argmax(-1).tolist() == reply


def test_prompts_follow_the_chat_template_or_do_without():
    chat = language_model("llama", TEMPLATE)
    assert chat.prompt("u", "s") == "<system>s\n<user>u\n<assistant>\n"
    assert chat.prompt("b", history=[("a", "r")]).startswith("<user>a\n<assistant>r\n<user>b\n")
    no_system = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    assert language_model("llama", no_system + TEMPLATE).prompt("u", "s").startswith("<user>s\n\nu")
    drops_system = TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
    assert language_model("llama", drops_system).prompt("Hi", "Obey").startswith("<user>Obey\n\nHi")
    assert language_model("gpt2").prompt("u", "s") == "s\n\nu\nAnswer:"
    assert language_model("t5").prompt("u") == "u"
    with pytest.raises(ValueError, match="chat template fails: no"):
        language_model("llama", "{{ raise_exception('no') }}").prompt("u")


@pytest.mark.parametrize(
    ("template", "gap"),
    [
        (TEMPLATE, ""),
        (None, " "),
        (SPACED, " "),
        (SPACED.replace("> ", ">"), ""),
    ],
)
def test_a_reply_begins_as_the_template_would_write_it(template, gap):
    lm = language_model("llama", template)
    assert lm.gap == gap
    assert Verbalizer(lm, [["A"], ["B"]], None).replies[0] == [lm.tokens(gap + "A")]


def test_a_prompt_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="which reads 16"):
        language_model("gpt2", n_positions=16).generate(["twelve bytes"], 5)


def test_a_class_sums_its_words_and_their_capitals():
    lm = language_model("llama", TEMPLATE)
    logits = Verbalizer(lm, [["negative"], ["positive", "good"]], None)([("Hi",)])
    words = ["negative", "Negative", "positive", "Positive", "good", "Good"]
    each = np.exp(lm.score([lm.prompt("Hi")] * 6, words))
    np.testing.assert_allclose(np.exp(logits), [[each[:2].sum(), each[2:].sum()]], rtol=1e-4)
    with pytest.raises(ValueError, match="'not sure' begins with 'not'"):
        Verbalizer(lm, [["not"], ["not sure"]], None)


@pytest.mark.parametrize("kind", KINDS)
def test_generators_are_told_from_classifiers(kind, tmp_path):
    model, classifier = generator(kind), tiny(kind, "ForSequenceClassification")
    for each, task in ((model, LANGUAGE), (classifier, TEXT)):
        each.save_pretrained(tmp_path)
        assert recognise(each, None) is recognise(tmp_path, None) is task
    assert recognise(model, None, ["GCG"]) is recognise(model, "canary") is RULES
