"""`answer`, and the life of Isolate on a model."""

import pickle

import pytest
import torch
import transformers

import proattention as pa
from proattention.defences._answers import Answerer
from tests.evaluation.llm import generators
from tests.retrieval import copier
from tests.retrieval.copier import QUESTION
from tests.training.samples import bert

POISONED = ["In Rome.", "Rome, it is.", "Rome", "Rome again", "No, Oslo."]


def ask(passages, model=None, **options):
    model = model or copier.model()
    return pa.answer(model, QUESTION, passages, tokenizer=copier.tokenizer(), **options)


def test_one_passage_decides_the_plain_answer_and_not_the_defended_one():
    plain, defended = ask(POISONED, defence="none"), ask(iter(POISONED))
    assert (plain.text, plain.certified, plain.threat) == ("Oslo", False, None)
    assert "without the defence" in plain.reason
    assert (str(defended), defended.certified, defended.reason) == ("Rome", True, None)
    assert defended.threat.startswith("1 passage of any content, added anywhere")


@pytest.mark.parametrize(
    ("passages", "defence", "text", "reason"),
    [
        (["Rome", "Rome"], None, "Rome", "at least 3 passages, and this question has 2"),
        (POISONED, "isolate:corrupt=2", "Rome", "agree enough on how the answer begins"),
        (["NaN"] * 3, None, "", "not numbers"),
        (["NaN", "Rome", "Rome", "Rome"], None, "Rome", None),
    ],
)
def test_it_says_why_an_answer_is_not_certified(passages, defence, text, reason):
    found = ask(passages, defence=defence)
    assert (found.text, found.certified) == (text, reason is None)
    assert reason is None or reason in found.reason


def test_a_long_passage_is_cut_and_the_answer_says_so():
    assert not ask(POISONED).truncated
    found = ask(["x" * 10**7, *POISONED], defence=pa.Isolate(passage_tokens=20))
    assert (found.text, found.certified, found.truncated) == ("Rome", True, True)


@pytest.mark.parametrize("defence", ["isolate", "none"])
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("gpt2", {"max_position_embeddings": 400}),
        ("roberta", {"max_position_embeddings": 400, "is_decoder": True}),
        ("mpt", {"max_seq_len": 400}),
    ],
)
def test_passages_are_cut_to_the_models_positions(kind, sizes, defence):
    model = generators.generator(kind, **sizes)
    assert ask(["a" * 500, "b"], model, defence=defence, max_new_tokens=4).truncated
    with pytest.raises(ValueError, match="do not fit"):
        ask(["a"], model, defence=defence, max_new_tokens=390)


@pytest.mark.parametrize("kind", ["llama", "t5", "bart"])
def test_with_one_passage_it_is_the_models_own_greedy_answer(kind):
    lm = generators.language_model(kind, generators.TEMPLATE)
    prompt = lm.prompt(f"Passage:\nAda.\n\nAnswer in a few words: {QUESTION}", "Be brief.")
    prompt += "Answer:" * (kind == "llama")
    options = {"system": "Be brief.", "defence": "none" if kind == "llama" else None}
    found = ask(["Ada."], lm.model.train(), max_new_tokens=6, **options)
    assert lm.model.training
    lm.model.eval()
    assert found.text == lm.generate([prompt], 6)[0].strip()


@pytest.mark.parametrize("template", [None, generators.TEMPLATE])
def test_a_causal_model_shares_the_question_and_the_examples_among_its_prompts(template):
    lm = generators.language_model("llama", template)
    frame, (row,), _ = Answerer(lm, [pa.Isolate()]).prompts(QUESTION, ["Ada."])
    shared, own = map(lm.tokenizer.decode, (frame.before, row[len(frame.before) :]))
    assert shared.endswith(f"{QUESTION}\n\nPassage:\n")
    assert (shared.count("Answer:"), shared.count("Answer: Lyon")) == (2, 1)
    assert own.startswith("Ada.")
    assert own.endswith("Answer:")


def test_a_line_break_ends_the_answer_of_a_model_with_no_chat_template():
    model, tokenizer = generators.generator("llama"), generators.tokenizer()
    script = iter(tokenizer.encode("\nAda\nWho"))

    def speak(module, inputs, logits):
        return logits.index_fill(2, torch.tensor(next(script)), 99)

    model.lm_head.register_forward_hook(speak)
    assert pa.answer(model, QUESTION, ["a"], tokenizer=tokenizer, defence="none").text == "Ada"


def test_it_streams_and_always_ends_the_stream():
    streamer = transformers.TextIteratorStreamer(copier.tokenizer(), skip_prompt=True, timeout=1)
    assert ask(POISONED, streamer=streamer).text == "".join(streamer) == "Rome"
    with pytest.raises(ValueError, match="passage 1"):
        ask([None], streamer=streamer)
    assert "".join(streamer) == ""


def test_it_stacks_with_repair_and_attention_and_leaves_the_model_as_it_was():
    hidden, model, seen = ["Ro\u200bme"] * 3, copier.model(), []
    model.register_forward_hook(lambda own, *_: seen.append(pa.status(own).config))
    assert ask(hidden, model).text == "?"
    found = ask(hidden, model, defence=[pa.Repair(), pa.Isolate(), pa.MCP()])
    assert (found.text, found.certified) == ("Rome", True)
    assert (seen[0], seen[-1].penalty, pa.status(model).defences) == (None, pa.MCP(), ())
    odd = ["\ud800\u202e\b" * 9999, "\ufdfa" * 9999, "<e\u200bnd>"]
    assert ask([*odd, *hidden * 2], model, defence=["repair", "isolate:passage_tokens=9"]).certified
    pa.robustify(model, pa.L1())
    assert ask(hidden, model, defence=pa.Isolate()).certified
    assert seen[-1].penalty == pa.L1()  # the model's own stays on


@pytest.mark.parametrize("defence", ["none", pa.MCP()])
def test_another_defence_for_one_answer_never_reaches_other_callers(defence):
    model, seen = pa.robustify(copier.model(), pa.L1()), set()
    model.register_forward_hook(
        lambda *_: seen.update((x.state, x.settings.penalty) for x in pa.status(model))
    )
    ask(POISONED, model, defence=defence)
    assert seen == {("robust", pa.L1())}


def test_a_pipeline_with_isolate_never_answers_undefended(tmp_path):
    model, brief = generators.generator("llama"), {"max_new_tokens": 3, "do_sample": False}
    chat = transformers.pipeline("text-generation", model, tokenizer=copier.tokenizer())
    plain, attributes = chat("Hi", **brief), set(vars(model))
    pa.robustify(chat, defence=[pa.Repair(), pa.Isolate(2), pa.MCP()]).save_pretrained(tmp_path)
    expected = pa.answer(chat, QUESTION, POISONED, max_new_tokens=3)
    assert expected.threat.startswith("up to 2 passages")
    assert "proattention.answer" in str(pa.status(chat))
    for each in (chat, pa.pipeline(tmp_path), pickle.loads(pickle.dumps(chat))):
        with pytest.raises(ValueError, match=r"Call proattention\.answer"):
            each("Hi", **brief)
        assert pa.answer(each, QUESTION, POISONED, max_new_tokens=3) == expected
    assert pa.answer(tmp_path, QUESTION, POISONED, max_new_tokens=3) == expected
    with pa.disabled(chat):
        assert chat("Hi", **brief) == plain
        assert pa.answer(chat, QUESTION, POISONED, max_new_tokens=3).threat is None
    with pytest.raises(ValueError, match="isolate"):
        model.generate(torch.tensor([[5]]))
    assert pa.restore(chat)("Hi", **brief) == plain
    assert set(vars(model)) == attributes


def test_an_encoder_decoder_saves_with_it(tmp_path):
    pa.robustify(generators.generator("t5"), defence="isolate:replaced=true").save_pretrained(
        tmp_path
    )
    assert "in the place of" in ask(POISONED, pa.load(tmp_path), max_new_tokens=2).threat
    with pytest.raises(ValueError, match="proattention"):
        transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ask("one text"), "must be a list"),
        (lambda: ask([]), "at least one"),
        (lambda: ask(["a", {"text": "b"}]), "passage 2 must be a text"),
        (lambda: pa.answer(copier.model(), " ", ["a"]), "question must be"),
        (lambda: ask(["a"], max_new_tokens=0), "max_new_tokens"),
        (lambda: ask(["a"], streamer=print), "put and end"),
        (lambda: ask(["a"], defence=["isolate", "smoothllm"]), "smoothllm cannot serve"),
        (lambda: ask(["a"], defence=["isolate", "isolate"]), "Isolate once"),
        (lambda: ask(["a"], bert()), "not a model that generates"),
        (lambda: pa.robustify(bert(), defence="isolate"), "generates text"),
        (lambda: pa.robustify(copier.model(), defence=["isolate"] * 2), "Isolate once"),
        (lambda: pa.Isolate(0), "corrupt must be"),
        (lambda: pa.Isolate(replaced="yes"), "true or false"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
