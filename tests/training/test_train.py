import json
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

import proattention as pa
from proattention import _rivals
from proattention._support.kinds import TEXT
from proattention.attacks.text import Limits
from proattention.attacks.text._words import changes_between
from proattention.training._plan import METHODS, Schedule
from proattention.training._run import TrainingRun
from proattention.training._training_data import TrainingData, TrainRow, batches, hold_out
from tests.adapters.models import tiny
from tests.evaluation import fakes
from tests.training.samples import NO_DROPOUT, bert, distance, save_vit, train, weights

ATTACKING = {"clean_epochs": 0, "learning_rate": 1e-4}


def classes(result):
    return list(pa.load(result.folder).config.id2label.values())


@pytest.fixture
def seen(monkeypatch):
    """Every batch that is trained on."""
    batches, steps = [], TrainingRun.steps

    def noting(run):
        for rows in steps(run):
            batches.append(rows)
            yield rows

    monkeypatch.setattr(TrainingRun, "steps", noting)
    return batches


def test_a_base_encoder_learns_the_datas_classes(tmp_path):
    base = fakes.save(bert("BertForMaskedLM", initializer_range=0.02), tmp_path / "base")
    rows = [(text, {"negative": "pan", "positive": "rave"}[y]) for text, y in fakes.reviews(160)]
    result = train(base, tmp_path / "out", rows, epochs=3)
    assert result.epochs[-1]["loss"] < result.epochs[0]["loss"] / 3
    assert (result.accuracy, result.epochs[-1]["n"], result.epochs[-1]["rows"]) == (1, 16, 144)
    assert classes(result) == ["pan", "rave"]
    assert pa.status(pa.load(result.folder)).config is None
    report = pa.evaluate(result.folder, rows[:20], "none", progress=False)
    assert report.accuracy("clean", "plain") == 1


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_step_follows_the_gradient_of_the_whole_batch(tmp_path, monkeypatch, accumulate):
    model, rows, found = bert(**NO_DROPOUT, initializer_range=0.05), fakes.reviews(7), []
    step = torch.optim.AdamW.step

    def noting(optimizer, *args):
        found.extend(w.grad.clone() for group in optimizer.param_groups for w in group["params"])
        return step(optimizer, *args)

    monkeypatch.setattr(torch.optim.AdamW, "step", noting)
    options = {"tokenizer": fakes.tokenizer(), "held_out": 0, "accumulate": accumulate}
    result = train(model, tmp_path, rows, **options)
    inputs = fakes.tokenizer()([text for text, _ in rows], padding=True, return_tensors="pt")
    loss = cross_entropy(model(**inputs).logits, torch.arange(7) % 2)
    loss.backward()  # on the user's object, which training has left as it was
    wanted = [w.grad for w in sorted(model.parameters(), key=lambda w: w.ndim <= 1)]
    assert torch.nn.utils.get_total_norm(wanted) < 1  # so nothing was clipped
    torch.testing.assert_close(found, wanted)
    assert result.epochs[0]["loss"] == pytest.approx(loss.item())
    assert result.accuracy is None


@pytest.mark.parametrize("method", METHODS[TEXT])
def test_every_method_trains_on_pairs_with_the_defence_in_bf16(trained, tmp_path, method):
    rows = [("a picture", text, label) for text, label in fakes.reviews(9)]
    options = {"method": method, "precision": "bf16"}
    options |= {"clean_epochs": 0} if method in ("augment", "mixada") else {}
    plain = train(trained, tmp_path / "plain", rows, **options)
    robust = train(trained, tmp_path / "robust", rows, penalty="l1", steps=2, **options)
    assert 0 < distance(plain, robust) < 0.1
    assert {weight.dtype for weight in weights(robust).values()} == {torch.float32}
    (layer,) = pa.status(pa.load(robust.folder))
    assert (layer.state, layer.settings.penalty, layer.settings.steps) == ("robust", pa.L1(), 2)


def test_attacks_run_in_bf16_up_to_the_head_and_held_out_rows_in_float32(
    trained, tmp_path, monkeypatch
):
    forward, calls = transformers.BertForSequenceClassification.forward, []

    def noting(model, **inputs):
        output = forward(model, **inputs)
        calls.append((model.training, torch.is_autocast_enabled("cpu"), output.logits.dtype))
        return output

    monkeypatch.setattr(transformers.BertForSequenceClassification, "forward", noting)
    result = train(trained, tmp_path, attacks="deepwordbug", precision="bf16", **ATTACKING)
    attack, step, held_out = dict.fromkeys(calls)
    assert attack == (False, True, torch.float32)
    assert step == (True, True, torch.bfloat16)
    assert held_out == (False, False, torch.float32)
    assert result.epochs[0]["added"] > 10


def test_a_defended_model_keeps_its_defence_and_the_object_is_untouched(tmp_path):
    model = pa.robustify(bert().bfloat16().eval(), pa.MCP(3))
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    result = train(model, tmp_path, tokenizer=fakes.tokenizer(), steps=1)
    settings = pa.status(pa.load(result.folder))[0].settings
    assert (settings.penalty, settings.steps) == (pa.MCP(3), 1)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert (model.training, pa.status(model)[0].settings.steps) == (False, 3)


def test_the_pool_holds_fresh_successes_with_true_labels(trained, tmp_path, seen):
    rows, limits = fakes.reviews(20), Limits(max_words_changed=0.01)
    options = {"epochs": 3, "batch_size": 64, "learning_rate": 1e-9, "attack_rows": 12}
    result = train(trained, tmp_path, rows, attacks="deepwordbug", limits=limits, **options)
    clean, *later = map(set, seen)
    pools = [epoch - clean for epoch in later]
    assert all(epoch > clean for epoch in later)
    assert pools[0] != pools[1]
    counts = [(epoch["attacked"], epoch["added"]) for epoch in result.epochs]
    assert counts == [(0, 0), *((12, len(pool)) for pool in pools)]
    model = fakes.classifier()
    for row in pools[0] | pools[1]:
        (origin,) = [old for old in clean if len(changes_between(old.input, row.input)) == 1]
        guess = model(**fakes.tokenizer()(*row.input, return_tensors="pt")).logits.argmax()
        assert origin.target == row.target != guess


def test_attacked_texts_stack_with_another_method(trained, tmp_path):
    result = train(trained, tmp_path, method="FreeLB", attacks=["deepwordbug"], **ATTACKING)
    assert result.settings["method"] == "freelb"
    assert result.epochs[0]["added"] > 0


def test_an_attack_that_finds_nothing_is_reported(trained, tmp_path):
    result = train(trained, tmp_path, method="augment", limits=Limits(max_queries=1), **ATTACKING)
    assert "No attack succeeded" in str(result)


@pytest.mark.parametrize("diverges", [False, True])
def test_the_callers_random_generators_are_left_as_they_were(untrained, tmp_path, diverges):
    def draws_after(work):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(7)
        work()
        return random.random(), np.random.rand(), torch.rand(()).item()

    def training():
        with pytest.raises(ValueError, match="diverged") if diverges else nullcontext():
            train(untrained, tmp_path, method="freelb", learning_rate=1e30 if diverges else 0.01)

    assert draws_after(training) == draws_after(lambda: None)


def test_gradients_are_clipped_and_do_not_outlast_their_step(untrained, tmp_path, monkeypatch):
    norms, left_over, start, step = [], [], TrainingRun.start_step, torch.optim.AdamW.step

    def starting(run):
        left_over.append(any(weight.grad is not None for weight in run.data.model.parameters()))
        start(run)

    def stepping(optimizer):
        gradients = [w.grad for group in optimizer.param_groups for w in group["params"]]
        norms.append(float(torch.nn.utils.get_total_norm(gradients)))
        step(optimizer)

    monkeypatch.setattr(TrainingRun, "start_step", starting)
    monkeypatch.setattr(torch.optim.AdamW, "step", stepping)
    train(untrained, tmp_path)
    assert max(norms) == pytest.approx(1, rel=1e-4)
    assert left_over == [False] * 3


def test_numpy_numbers_are_settings_too(untrained, tmp_path):
    numbers = {"seed": np.int64(1), "attack_steps": np.int64(1), "warmup": np.float32(0.5)}
    assert train(untrained, tmp_path, method="freelb", **numbers).settings["warmup"] == 0.5


def test_the_train_split_is_the_default(untrained, tmp_path):
    splits = {"validation": fakes.reviews(4), "train": fakes.reviews(6)}
    assert train(untrained, tmp_path / "a", splits, held_out=0).epochs[0]["rows"] == 6
    chosen = train(untrained, tmp_path / "b", splits, held_out=0, split="validation")
    assert chosen.epochs[0]["rows"] == 4
    with pytest.raises(ValueError, match="Choose one with --split"):
        train(untrained, tmp_path / "c", {"validation": splits["train"], "test": splits["train"]})


@pytest.mark.parametrize(
    ("label_map", "wanted"),
    [
        (None, ["1", "2", "3", "10"]),
        ("1=low,2=low,3=skip,10=high", ["low", "high"]),
        ({1: 1, 2: 1, 3: 0, 10: None}, ["0", "1"]),
    ],
)
def test_a_new_head_takes_its_names_from_the_data_and_the_map(trained, tmp_path, label_map, wanted):
    rows = [(text, (10, 2, 1, 3)[i % 4]) for i, (text, _) in enumerate(fakes.reviews(8))]
    result = train(trained, tmp_path, rows, new_head=True, label_map=label_map, learning_rate=1e-9)
    assert classes(result) == wanted
    saved = weights(result)
    assert saved["classifier.weight"].abs().max() < 0.1 < fakes.classifier().classifier.weight.max()
    torch.testing.assert_close(
        saved["bert.pooler.dense.weight"], fakes.classifier().bert.pooler.dense.weight.data
    )


def test_a_label_may_stand_for_several_classes():
    match = type("Match", (), {"groups": ((0,), (1, 2))})
    model, ids = bert(id2label=dict(enumerate("abc"))).eval(), torch.tensor([[2, 5, 3]])
    logits, _ = TrainingData(model, None, match, [], None, None, {}, []).forward({"input_ids": ids})
    torch.testing.assert_close(logits.softmax(1)[0, 1], model(ids).logits.softmax(1)[0, 1:].sum())


def test_a_decoder_without_a_padding_token_trains(tmp_path):
    vocabulary = fakes.tokenizer().get_vocab()
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, pad_token=None, eos_token="[MASK]")
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    result = train(tiny("gpt2"), tmp_path, tokenizer=tokenizer, method="freelb", attack_steps=2)
    assert pa.load(result.folder).config.pad_token_id == vocabulary["[MASK]"]
    assert tokenizer.pad_token is None


def test_images_train_from_a_base_model_under_pgd_and_the_defence(photos, tmp_path):
    base = save_vit(tmp_path / "base", "ViTModel")
    (photos / "red" / "broken.png").write_bytes(b"not an image")
    options = {"method": "pgd", "attack_steps": 2, "epsilon": "1/255", "penalty": "huber"}
    try:
        result = train(base, tmp_path / "out", photos, epochs=4, **options)
    finally:
        (photos / "red" / "broken.png").unlink()
    assert result.epochs[-1]["loss"] < result.epochs[0]["loss"]
    assert classes(result) == ["blue", "green", "red"]
    assert "broken.png" in result.warnings[0]
    report = pa.evaluate(result.folder, photos, "none", progress=False)
    assert report.accuracy("clean") > 0.5
    assert report.settings["defence"]["config"] == result.settings["defence"]


@pytest.mark.parametrize("name", _rivals.ATTENTIONS)
def test_a_rival_attention_is_trained_with_and_saved(untrained, tmp_path, name):
    result = train(untrained, tmp_path, fakes.reviews(4), attention=name, precision="bf16")
    assert _rivals.rival_of(pa.load(result.folder)) == result.settings["attention"] == name


def test_token_pooling_trains_with_its_own_loss(vit, photos, tmp_path, monkeypatch):
    options = {"attention": "token-pooling", "method": "pgd", "attack_steps": 1, "batch_size": 32}
    result = train(vit, tmp_path / "with", photos, **options)
    monkeypatch.setattr(_rivals.catalogue, "diversification_loss", lambda _: 0.0)
    without = train(vit, tmp_path / "without", photos, **options)
    assert result.epochs[0]["loss"] > without.epochs[0]["loss"] + 0.01
    assert distance(result, without) > 0
    assert _rivals.rival_of(pa.load(result.folder)) == "token-pooling"


def test_batches_hold_each_row_once_with_little_padding():
    rows = [
        TrainRow(size, index) for index, size in enumerate(torch.randint(5, 100, (999,)).tolist())
    ]
    first, second = (batches(rows, int, 8, seed) for seed in (0, 1))
    assert sorted(row for batch in first for row in batch) == sorted(rows)
    assert first != second
    padded = [len(batch) * max(row.input for row in batch) for batch in first]
    assert sum(padded) < 1.05 * sum(row.input for row in rows)
    assert padded[:20] != sorted(padded[:20])


def test_a_repeated_text_is_never_on_both_sides():
    kept, held = hold_out([TrainRow(index % 20, 0) for index in range(60)], 0.25, seed=0)
    assert (len(kept), len(held), set(kept) & set(held)) == (45, 15, set())


def test_the_rate_rises_and_falls():
    schedule = Schedule(4, 1, learning_rate=2, warmup=0.25, weight_decay=0, held_out=0, seed=0)
    assert [schedule.rate(epochs) for epochs in (0, 0.5, 1, 2.5, 4)] == [0, 1, 2, 1, 0]


def test_the_optimiser_follows_that_rate_across_epochs(untrained, tmp_path, monkeypatch):
    rates, step = [], torch.optim.AdamW.step

    def noting(optimizer, *args):
        rates.append(optimizer.param_groups[0]["lr"])
        return step(optimizer, *args)

    monkeypatch.setattr(torch.optim.AdamW, "step", noting)
    train(untrained, tmp_path, fakes.reviews(16), epochs=2, held_out=0, warmup=0.5)
    assert rates == pytest.approx([0.0025, 0.0075, 0.0075, 0.0025])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "smart"}, "unknown method 'smart'"),
        ({"epochs": 0}, "epochs must be a whole number"),
        ({"batch_size": None}, "batch_size must be a whole number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number above 0"),
        ({"held_out": 10}, "held_out must be a number at least 0 and below 1"),
        ({"held_out": 0.99}, "leaves none to train on"),
        ({"precision": "fp16"}, "unknown precision"),
        ({"attention": "fast"}, "unknown attention 'fast'"),
        ({"attention": "linear", "penalty": "mcp"}, "one or the other"),
        ({"attention": "token-pooling"}, "pooling"),
        ({"epsilon": 1}, "--epsilon has no use in plain training on text"),
        ({"method": "pgd", "epsilon": "1,2"}, "one value of epsilon"),
        ({"method": "pgd", "norm": "l2"}, "--norm has no use in pgd training on text"),
        ({"method": "plain", "attacks": "typos"}, "--attack has no use in plain"),
        ({"limits": Limits(max_queries=5)}, "--max-queries has no use without --attack"),
        ({"method": "augment"}, "every epoch would be clean"),
        ({"attacks": "none", "epochs": 2}, "finds nothing to train on"),
        ({"data": [("a film", "x"), ("a plot", "y")]}, "give --new-head"),
        ({"data": [("a film", "x"), ("a plot", "x")], "new_head": True}, "fewer than two classes"),
        ({"data": [("a", f"n{i}") for i in range(30)], "new_head": True}, "Are they classes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(untrained, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train(untrained, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_models_and_data_that_do_not_fit_are_refused(untrained, vit, photos, tmp_path):
    for model, data, options, message in [
        (untrained, photos, {}, "the data is images"),
        (vit, photos, {"method": "freelb"}, "freelb is for text"),
        (vit, photos, {"method": "pgd", "epsilon": 8}, "did you mean 8/255"),
        (torch.nn.Linear(1, 1), photos, {}, "must be a Hugging Face model"),
        (bert(), None, {}, "pass its tokenizer"),
        (
            pa.robustify(bert()),
            None,
            {"tokenizer": untrained, "attention": "linear"},
            "only one of the two",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            train(model, tmp_path / "out", data, **options)


def test_a_base_model_with_missing_layers_is_refused(tmp_path):
    base = fakes.save(bert("BertModel"), tmp_path / "base")
    config = json.loads((tmp_path / "base" / "config.json").read_text())
    (tmp_path / "base" / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(ValueError, match=r"no weights for bert\.encoder\.layer\.1"):
        train(base, tmp_path / "out")


def test_a_run_that_diverges_saves_no_model(untrained, tmp_path):
    with pytest.raises(ValueError, match="training diverged"):
        train(untrained, tmp_path, learning_rate=1e30)
    assert not (tmp_path / "config.json").exists()
