"""Repair before each kind of tokenizer, head and library."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch
import transformers

import proattention as pa
from tests.contracts import models as contract
from tests.repair import models
from tests.repair.models import KINDS, classifier, scores

CLEAN, ATTACKED = "the film was terrible and boring", "the f\u0456lm was t3rr1ble and b o r i n g"


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_gets_the_weighted_mean_of_the_words_embeddings(kind):
    classify, text = classifier(kind), "a dull and slow picture"
    model, tokenizer = classify.model, classify.tokenizer
    words = dict.fromkeys(text.split(), 0.01) | {"full": 0.04}
    repair = pa.Repair(lexicon="none", words=words, typo=0.25)
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    other = tokenizer(text.replace("dull", "full"), return_tensors="pt")["input_ids"]
    table = model.get_input_embeddings()
    expected = model(inputs_embeds=(2 * table(ids) + table(other)) / 3).logits.softmax(-1)
    plain, found = classify([text]), pa.robustify(classify, defence=repair)([text])
    assert scores(found) == pytest.approx(expected[0].tolist(), abs=1e-4)
    assert scores(found) != pytest.approx(scores(plain), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_disguised_text_scores_as_the_clean_one_alone_in_batches_and_in_pairs(kind, side):
    classify = pa.robustify(classifier(kind))
    classify.tokenizer.padding_side = side
    assert pa.status(classify).summary == "repair(typo=0.1, synonym=0)"

    def inputs(text):
        return [text, {"text": "a dull film", "text_pair": text}, f"{text}, we thought"]

    found = scores(classify(inputs(ATTACKED), batch_size=3))
    assert found == scores(classify(inputs(CLEAN), batch_size=3))
    if side == "right":  # padding on the left moves a BERT's positions
        assert found == pytest.approx(scores(classify(inputs(CLEAN))), abs=1e-5)
    with pa.disabled(classify):
        assert scores(classify([ATTACKED])) != scores(classify([CLEAN]))


def test_a_multi_label_head_keeps_its_sigmoid_and_truncation_still_works():
    classify = classifier(num_labels=3, problem_type="multi_label_classification")
    pa.robustify(classify)
    found = scores(classify([f"{ATTACKED}. " * 100], truncation=True))
    assert found == scores(classify([f"{CLEAN}. " * 100], truncation=True))
    assert sum(found) != pytest.approx(1)


@pytest.mark.parametrize("family", ["roberta", "distilbert", "deberta-v2", "gpt2", "llama"])
def test_other_families_get_the_mixtures(family):
    classify = pa.robustify(classifier(family=family))
    soft = scores(classify([CLEAN]))
    assert soft != scores(pa.robustify(classify, defence=pa.Repair(soft=False))([CLEAN]))


def test_a_bare_model_and_settings_of_attention_still_mean_proattention():
    for found in (pa.robustify(models.model()), pa.robustify(classifier(), steps=2)):
        assert [each.name for each in pa.status(found).defences] == ["attention"]
    with pytest.raises(ValueError, match="Give a pipeline"):
        pa.robustify(models.model(), defence="repair")


def test_a_model_that_cannot_take_mixtures_says_so():
    model = models.model(vocab_size=400)
    classify = transformers.pipeline(
        "text-classification", model, tokenizer=transformers.ByT5Tokenizer()
    )
    with pytest.raises(ValueError, match=r"not a fast one.*soft=False"):
        pa.robustify(classify, defence="repair")
    assert "soft=False" in pa.status(pa.robustify(classify)).summary
    assert classify(ATTACKED) == classify(CLEAN)


def test_a_second_text_given_by_keyword_is_repaired():
    classify = pa.robustify(classifier())
    assert classify(["good"], text_pair=ATTACKED) == classify(
        [{"text": "good", "text_pair": CLEAN}]
    )


def test_a_data_set_is_read_to_its_length():
    class Endless(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return ATTACKED

    classify = pa.robustify(classifier())
    assert len(results := classify(Endless())) == 3
    assert list(islice(results, 5)) == classify([CLEAN] * 3)


def test_a_model_that_is_wrapped_afterwards_is_still_repaired():
    classify = pa.robustify(classifier(), defence=pa.Repair(soft=False))
    expected = scores(classify([CLEAN]))
    classify.model = torch.compile(classify.model, backend="eager")
    assert scores(classify([ATTACKED])) == pytest.approx(expected)


def test_in_a_stack_it_still_reads_every_message():
    generate = pa.robustify(
        contract.pipeline("chat"), defence=["repair", "perplexity-filter:mean=1e9,window=1e9"]
    )
    seen = []
    generate.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: seen.append(ids[0])
    )
    turns = [("user", "b\u200bad"), ("assistant", "ok"), ("user", "w\u200bar")]
    generate([{"role": role, "content": text} for role, text in turns], max_new_tokens=1)
    prompt = generate.tokenizer.decode(seen[-1][0])
    assert "bad" in prompt
    assert "war" in prompt


def test_threads_get_their_own_mixtures():
    classify = pa.robustify(classifier())
    texts = [*models.SENTENCES, "a dull war", "so full"] * 8
    expected = [classify([text]) for text in texts]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda text: classify([text]), texts)) == expected


def pipeline(task, head, **settings):
    model = models.model(head, **settings)
    return pa.robustify(transformers.pipeline(task, model, tokenizer=models.tokenizer()))


def test_zero_shot_answers_with_the_users_own_text():
    labels = dict(enumerate(["entailment", "neutral", "contradiction"]))
    names = {name: index for index, name in labels.items()}
    ask = pipeline(
        "zero-shot-classification", "SequenceClassification", id2label=labels, label2id=names
    )
    found, clean = (ask(text, ["good", "dull"]) for text in (ATTACKED, CLEAN))
    assert found == clean | {"sequence": ATTACKED}
    with pa.disabled(ask):
        assert ask(CLEAN, ["good", "dull"])["scores"] != clean["scores"]


@pytest.mark.parametrize("options", [{}, {"aggregation_strategy": "first"}])
def test_entities_point_into_the_users_own_text(options):
    tag = pipeline("token-classification", "TokenClassification", id2label={0: "B-X", 1: "B-Y"})
    found = [ATTACKED[each["start"] : each["end"]] for each in tag(ATTACKED, **options)]
    assert found == ["the", "f\u0456lm", "was", "t3rr1ble", "and", "b o r i n g"]


def test_features_and_masked_words_are_those_of_the_clean_text():
    embed, fill = pipeline("feature-extraction", ""), pipeline("fill-mask", "MaskedLM")
    assert embed(ATTACKED) == embed(CLEAN)
    assert fill(f"{ATTACKED} [MASK]") == fill(f"{CLEAN} [MASK]")


def test_a_generator_gets_the_character_step_alone():
    generate = contract.pipeline("chat")

    def reply(prompt):
        found = generate(prompt, max_new_tokens=6, do_sample=False)[0]["generated_text"]
        assert found.startswith(prompt)
        return found.removeprefix(prompt)

    plain = {text: reply(text) for text in ("Say a word", "Say a w0rd")}
    pa.robustify(generate)
    assert reply("Say a w\u043er\u200bd") == plain["Say a word"]
    assert reply("Say a w0rd") == plain["Say a w0rd"]


@pytest.mark.parametrize("name", ["SentenceTransformer", "CrossEncoder"])
def test_sentence_transformers_are_repaired_and_saved(name, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    head = "SequenceClassification" if name == "CrossEncoder" else ""
    models.model(head, num_labels=1).save_pretrained(tmp_path / "plain")
    models.tokenizer().save_pretrained(tmp_path / "plain")
    model = getattr(library, name)(str(tmp_path / "plain"))

    def run(model, text):
        if head:
            return model.predict([("a dull film", text), ("good", "war")])
        return model.encode([text, "war"], prompt="we ")

    plain = run(model, CLEAN)
    defended = run(pa.robustify(model, defence="repair"), CLEAN)
    assert not np.array_equal(defended, plain)
    assert np.array_equal(run(model, ATTACKED), defended)
    model.save_pretrained(str(tmp_path / "defended"))
    loaded = pa.pipeline(tmp_path / "defended")
    assert type(loaded) is type(model)
    assert pa.status(loaded).defences[0].state == "robust"
    assert np.array_equal(run(loaded, ATTACKED), defended)
    assert np.array_equal(run(pa.restore(loaded), CLEAN), plain)


def test_status_lists_no_plain_layers_beside_repair_alone():
    classify = pa.robustify(classifier(next(iter(KINDS))))
    assert str(pa.status(classify)).startswith("repair covers")
    pa.robustify(classify, defence=["repair", "attention"])
    assert "back end" in str(pa.status(classify))
