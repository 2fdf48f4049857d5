"""HotFlip chooses the edits that its description says, within the attack's limits."""

import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

import proattention as pa
from proattention.attacks.text import Limits, Recipe, Resources
from proattention.attacks.text._words import changes_between, edit_distance, words_of
from proattention.training._hotflip import HotFlip, _places
from tests.attacks.samples import VECTORS
from tests.evaluation import fakes
from tests.training.samples import NO_DROPOUT, bert, distance, interrupt_after, train

STRONG_WORDS = (("awful", "negative"), ("great", "positive"))
OFFERS = ("fine", "picture", "great plot")
OFFERED = Recipe("offered", [lambda word, rng: OFFERS], protected=())


def edits_made(monkeypatch, out, model, rows, **options):
    made, edit = {}, HotFlip.edit

    def noting(method, space, *rest):
        made[space.original] = edit(method, space, *rest)
        return made[space.original]

    monkeypatch.setattr(HotFlip, "edit", noting)
    options = {"attacks": OFFERED, "held_out": 0, "tokenizer": fakes.tokenizer()} | options
    train(model, out, rows, method="hotflip", **options)
    return made


def most_harmful(model, text, label):
    """Written out for one unpadded text whose words are single tokens."""
    table, encode = model.get_input_embeddings(), fakes.tokenizer()
    embedded = table(torch.tensor(encode(text).input_ids))
    loss = model(
        inputs_embeds=embedded[None], labels=torch.tensor([fakes.LABELS.index(label)])
    ).loss
    (gradient,) = torch.autograd.grad(loss, embedded)
    words, harms = text.split(), {}
    for place in range(len(words)):
        for new in OFFERS:
            mean = table(torch.tensor(encode(new).input_ids[1:-1])).mean(0)
            edited = " ".join([*words[:place], new, *words[place + 1 :]])
            harms[edited] = gradient[place + 1] @ (mean - embedded[place + 1])
    return max(harms, key=harms.get)


def test_the_edit_is_the_one_that_raises_the_loss_most_to_first_order(monkeypatch, tmp_path):
    model, rows = bert(**NO_DROPOUT), fakes.reviews(8)
    made = edits_made(monkeypatch, tmp_path, model, rows, limits=Limits(max_words_changed=0.05))
    assert made == {(text,): (most_harmful(model, text, label),) for text, label in rows}


def test_edits_keep_to_the_edit_distance_and_the_premise(monkeypatch, tmp_path):
    rows = [("a picture", text, label) for text, label in fakes.reviews(8)]
    attack = Recipe(
        "offered", OFFERED.edits, keep_premise=True, limits=Limits(max_edit_distance=25)
    )
    made = edits_made(monkeypatch, tmp_path, bert(), rows, attacks=attack)
    assert max(len(changes_between(*pair)) for pair in made.items()) > 1
    for old, new in made.items():
        assert new[0] == old[0]
        assert edit_distance(old[1], new[1]) <= 25


def test_the_share_of_words_is_of_those_that_the_model_reads(monkeypatch, tmp_path):
    rows = [(text + " film" * 200, label) for text, label in fakes.reviews(4)]
    made = edits_made(monkeypatch, tmp_path, bert(), rows, limits=Limits(max_words_changed=0.03))
    assert {len(text.split()) for (text,) in made} == {30}
    assert all(0 < len(changes_between(*pair)) <= 2 for pair in made.items())  # "great plot" is 2


def test_edits_keep_to_the_limit_on_word_similarity(monkeypatch, tmp_path):
    (tmp_path / "vectors.txt").write_text(VECTORS)
    # The model reads both alike, so the edit harms one of the labels.
    rows = list(zip(("great", "Great"), fakes.LABELS, strict=True))
    made = edits_made(
        monkeypatch, tmp_path / "run", bert(**NO_DROPOUT), rows,
        attacks=Recipe("unlike", [lambda word, rng: ["slow"]]),
        limits=Limits(min_word_similarity=0.5),
        resources=Resources(vectors=tmp_path / "vectors.txt"),
    )  # fmt: skip
    assert made == {(text,): (text,) for text, _ in rows}


def test_a_word_has_all_its_byte_tokens_in_either_text_of_a_pair():
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    tokenizer = transformers.RobertaTokenizer({t: i for i, t in enumerate(vocabulary)}, merges=[])
    pair = ("a caf\u00e9", "\u597d, na\u00efve")
    (tokens,) = tokenizer(*pair, padding="max_length", max_length=32).encodings
    places = _places(words_of(pair), tokens).values()
    spelt = [tokenizer.decode([tokens.ids[place] for place in each]) for each in places]
    assert spelt == [word.text for word in words_of(pair)]


def test_texts_with_nothing_to_edit_are_kept_unless_there_are_no_others(monkeypatch, tmp_path):
    rows = [("?!", "negative"), ("...", "positive")]
    with pytest.raises(ValueError, match="offered can change no word"):
        edits_made(monkeypatch, tmp_path, bert(), rows)
    made = edits_made(monkeypatch, tmp_path, bert(), [*rows, ("film", "positive")])
    assert all(made[text,] == (text,) for text, _ in rows)


def test_it_closes_a_weakness_that_plain_training_leaves(tmp_path):
    def synonym(word, rng):
        return {"great": ["fine"], "awful": ["picture"]}.get(word.text, [])

    attack, worst = Recipe("synonym", [synonym]), {}
    shared = {"tokenizer": fakes.tokenizer(), "epochs": 8}
    rows = [(f"{a} {strong}", y) for a in fakes.FILLERS * 4 for strong, y in STRONG_WORDS]
    for method, options in (("plain", {}), ("hotflip", {"attacks": attack})):
        model = bert(initializer_range=0.1, **NO_DROPOUT)
        table, ids = model.get_input_embeddings().weight.data, fakes.tokenizer().get_vocab()
        table[[ids["fine"], ids["picture"]]] = table[[ids["awful"], ids["great"]]]
        result = train(model, tmp_path / method, rows, method=method, **shared, **options)
        report = pa.evaluate(result.folder, rows[:20], attack, progress=False)
        worst[method] = report.accuracy("worst", "plain")
    assert worst["plain"] <= 0.5 < 0.9 < worst["hotflip"]


def test_a_resumed_run_makes_the_same_edits(monkeypatch, tmp_path):
    options = {"method": "hotflip", "tokenizer": fakes.tokenizer(), "checkpoint_minutes": 0}
    whole = train(bert(), tmp_path / "whole", **options)
    interrupt_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        train(bert(), tmp_path / "cut", **options)
    assert distance(whole, train(bert(), tmp_path / "cut", **options)) == 0
    assert [attack["name"] for attack in whole.settings["attacks"]] == ["deepwordbug"]


class Searching:
    name = "searching"

    def search(self, original, rng):
        yield [original]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": Searching()}, "searching lists no edits"),
        ({"attacks": "none"}, "finds nothing to train on"),
        ({"attack_rows": 4}, "--attack-rows has no use in hotflip training"),
        ({"limits": Limits(max_queries=9)}, "--max-queries has no use in hotflip training"),
    ],
)
def test_what_it_cannot_use_is_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train(bert(), tmp_path / "run", method="hotflip", tokenizer=fakes.tokenizer(), **options)
    assert not (tmp_path / "run").exists()
