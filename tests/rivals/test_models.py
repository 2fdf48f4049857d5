import copy
import json
import logging
import pickle

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import proattention as pa
from proattention import _rivals
from proattention._rivals import ATTENTIONS, NAMES, TOKEN_POOLING
from proattention._rivals.pooling import TokenPooling, diversification_loss
from tests.rivals.models import build, inputs, logits


@pytest.mark.parametrize("kind", ["bert", "roberta", "albert", "distilbert", "vit"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_a_swap_changes_the_model_and_no_row_depends_on_its_batch(kind, name):
    model, batch = build(kind, name), inputs(kind)
    together = logits(model, batch)
    assert (together - logits(build(kind), batch)).abs().max() > 1e-3
    for row, length in enumerate((12, 7, 1)):
        alone = {
            key: x[row : row + 1, : None if kind == "vit" else length] for key, x in batch.items()
        }
        torch.testing.assert_close(logits(model, alone)[0], together[row], atol=2e-5, rtol=0)


def test_elliptical_attention_starts_at_the_second_layer_of_every_pass():
    model, batch = build("bert", "elliptical", num_hidden_layers=1), inputs("bert")
    for _ in range(2):
        plain = logits(build("bert", num_hidden_layers=1), batch)
        torch.testing.assert_close(logits(model, batch), plain)


def test_median_of_means_draws_anew_for_each_pass():
    model, batch = build("bert", "median-of-means"), inputs("bert")
    assert not torch.equal(model(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_half_precision_stays_close(name):
    model, batch = build("bert", name, initializer_range=0.05), inputs("bert")
    expected = logits(model, batch)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(logits(model, batch).float(), expected, atol=0.02, rtol=0)
    torch.testing.assert_close(logits(model.half(), batch).float(), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("gpt2", "linear", "not an encoder"),
        ("mpnet", "linear", "does not take its attention"),
        ("modernbert", "elliptical", "within a window"),
        ("bert", TOKEN_POOLING, "for ViT"),
        ("bert", "magic", "unknown rival"),
    ],
)
def test_what_cannot_be_served_is_refused_and_left_alone(kind, name, message):
    model = build(kind)
    before = model.config.to_dict(), model.config._attn_implementation
    with pytest.raises(ValueError, match=message):
        _rivals.install(model, name)
    assert (model.config.to_dict(), model.config._attn_implementation) == before


def test_a_rival_is_never_dropped_or_misread_in_silence():
    model, batch = build("bert", "elliptical"), inputs("bert")
    with pytest.raises(ValueError, match="cannot take linear"):
        _rivals.install(model, "linear")
    with pytest.raises(ValueError, match="only one of the two"):
        _rivals.install(pa.robustify(build("bert")), "linear")
    with pytest.raises(ValueError, match="which ProAttention cannot be added to"):
        pa.robustify(model)
    with pytest.raises(ValueError, match="differs between queries"):
        model(batch["input_ids"], torch.ones(3, 1, 12, 12).bool().tril())
    model.gradient_checkpointing_enable()
    with pytest.raises(ValueError, match="gradient checkpointing"):
        model.train()(**batch).logits.sum().backward()
    model.set_attn_implementation("sdpa")
    with pytest.raises(ValueError, match="was changed since"):
        model(**batch)


def trained(name):
    model = build("vit", name).train()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        output, extra = _rivals.forward(model, inputs("vit") | {"labels": torch.tensor([0, 1, 0])})
        assert (extra > 0) == (name == TOKEN_POOLING)
        optimiser.zero_grad()
        (output.loss + extra).backward()
        optimiser.step()
    assert all(weight.grad.any() for key, weight in model.named_parameters() if "pool" in key)
    return model.eval()


@pytest.mark.parametrize("name", NAMES)
def test_a_trained_rival_survives_saving_copying_and_pickling(name, tmp_path):
    model, batch = trained(name), inputs("vit")
    model.save_pretrained(tmp_path / "first")
    pa.load(tmp_path / "first").save_pretrained(tmp_path / "second", max_shard_size="5KB")
    copies = pa.load(tmp_path / "second"), copy.deepcopy(model)
    for again in (*copies, pickle.loads(pickle.dumps(copies[0]))):
        assert _rivals.rival_of(again) == name
        torch.testing.assert_close(logits(again, batch), logits(model, batch))
    for folder in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"proattention\.load"):
            transformers.AutoModelForImageClassification.from_pretrained(folder)


def test_token_pooling_stacks_with_the_defence_and_loads_without_a_complaint(tmp_path, caplog):
    model, batch = pa.robustify(trained(TOKEN_POOLING), "l1"), inputs("vit")
    assert _rivals.forward(model.train(), batch)[1] > 0
    model.eval().save_pretrained(tmp_path)
    logger = logging.getLogger("transformers.modeling_utils")
    logger.addHandler(caplog.handler)
    loaded = pa.load(tmp_path)
    logger.removeHandler(caplog.handler)
    assert "token_pooling" not in caplog.text
    assert pa.status(loaded).config == pa.status(model).config
    torch.testing.assert_close(logits(loaded, batch), logits(model, batch))


def test_a_damaged_or_newer_folder_is_refused(tmp_path):
    build("vit", TOKEN_POOLING).save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["token_pooling.1.gate.0.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match="lacks the weights"):
        pa.load(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["proattention_rival"]["format"] = 2
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="upgrade"):
        pa.load(tmp_path)


def test_token_pooling_is_its_formula():
    torch.manual_seed(0)
    pool, tokens = TokenPooling(3, (4, 5), extra_tokens=2).eval(), torch.randn(1, 22, 3)
    torch.nn.init.normal_(pool.gate[-1].weight)
    grid = tokens[0, 2:].view(4, 5, 3)
    shares = pool.gate(grid.permute(2, 0, 1)[None])[0].softmax(0)

    def branch(y, x, step):
        places = [(y + i * step, x + j * step) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        return sum(grid[i, j] for i, j in places if 0 <= i < 4 and 0 <= j < 5) / 9

    mixed = [
        sum(shares[d, y, x] * branch(y, x, d) for d in range(4))
        for y, x in torch.ones(4, 5).nonzero()
    ]
    torch.testing.assert_close(pool(tokens)[0], torch.cat([tokens[0, :2], torch.stack(mixed)]))


@pytest.mark.parametrize("kind", ["vit", "deit"])
def test_only_the_attention_reads_the_pooled_tokens(kind):
    plain, pooled = build(kind), build(kind, TOKEN_POOLING)
    assert not torch.allclose(logits(plain, inputs(kind)), logits(pooled, inputs(kind)))
    for model in (plain, pooled):
        for key, weight in model.named_parameters():
            if key.endswith("layernorm_before.weight"):
                torch.nn.init.zeros_(weight)
    assert torch.equal(logits(plain, inputs(kind)), logits(pooled, inputs(kind)))


def test_the_diversification_loss_is_its_formula():
    generator = torch.manual_seed(0)
    scores = torch.randn(2, 2, 3, 9, 9, generator=generator) + torch.arange(9) / 2
    maps = (2 * scores).softmax(-1).requires_grad_()
    cosines = []
    for rows in maps.mean(2).flatten(0, 1):
        usual, *rows = (torch.where(x > 2 / 9, x, 0) for x in (rows.mean(0), *rows))
        cosines += [x @ usual / (x.norm() * usual.norm()).clamp_min(1e-8) for x in rows]
    loss = diversification_loss(list(maps))
    torch.testing.assert_close(loss, torch.stack(cosines).mean())
    uniform = torch.full((1, 1, 9, 9), 1 / 9, requires_grad=True)
    assert loss > 0 == diversification_loss([uniform])
    assert not torch.autograd.grad(diversification_loss([uniform]), uniform)[0].any()
