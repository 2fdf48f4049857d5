"""The benchmark's arithmetic and plumbing, at tiny sizes. No test asserts a speed."""

import json
import sys

import pytest
import torch
from transformers import AutoModel, LlamaConfig, T5Config, ViTConfig

import proattention as pa
from proattention._bench import plans
from proattention._bench.comparison import peak_mib, ratio
from proattention._bench.dense import dense_attention, use_dense_attention
from proattention._bench.plans import ModelJob, Plan, Shape
from proattention._settings import Settings
from proattention.cli import main
from tests.ops.parity import random_qkv

pytestmark = pytest.mark.usefixtures("quick_collections")

LLAMA = {
    "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4,
    "num_key_value_heads": 2, "vocab_size": 50, "max_position_embeddings": 64,
}  # fmt: skip


def bench(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bench", "--device", "cpu", "--rounds", "6", *map(str, arguments)])
    return stop.value.code


def test_the_interval_is_the_sign_tests():
    assert ratio([2.0 * n for n in range(1, 7)], [2.0] * 6) == (3.5, 1, 6)
    assert ratio(list(range(9, 0, -1)), [1] * 9) == (5, 2, 8)
    assert ratio(list(range(1, 26)), [1] * 25) == (13, 8, 18)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux resets the resident peak")
def test_peak_memory_sees_a_freed_temporary_each_time():
    for _ in range(2):
        peak = peak_mib(lambda: torch.ones(6 * 2**20).sum(), torch.device("cpu"))
        assert peak == pytest.approx(24, abs=4)


def test_the_dense_baseline_does_the_same_work():
    tensors = random_qkv()
    expected = pa.attention(*tensors, is_causal=True, penalty="huber")
    torch.testing.assert_close(dense_attention(*tensors, Settings("huber"), causal=True), expected)
    model, tokens = AutoModel.from_config(LlamaConfig(**LLAMA)), torch.randint(50, (2, 9))
    expected = pa.robustify(model, "l1")(tokens)[0]
    assert use_dense_attention(pa.restore(model), Settings("l1"))
    torch.testing.assert_close(model(tokens)[0], expected, atol=1e-3, rtol=1e-3)


def test_the_dense_baseline_reaches_both_halves_of_t5_with_their_position_bias():
    config = T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model, tokens = AutoModel.from_config(config).eval(), torch.randint(50, (2, 9))
    expected = pa.robustify(model, "l1")(tokens, decoder_input_ids=tokens)[0]
    if not use_dense_attention(pa.restore(model), Settings("l1")):
        pytest.skip("this transformers writes T5's attention by hand")
    dense = model(tokens, decoder_input_ids=tokens)[0]
    torch.testing.assert_close(dense, expected, atol=1e-2, rtol=1e-2)


def test_every_suite_reaches_the_table_and_the_file(monkeypatch, tmp_path, capsys):
    shapes = [Shape(1, 4, 2, 9, 9, 8, causal=True)]
    models = [ModelJob("tiny", 1, 8, decode, "llama", LLAMA) for decode in (False, True)]
    monkeypatch.setattr(plans, "CPU", Plan(shapes, shapes, shapes, models))
    assert bench("--steps", 1, "--steps", 3, "--out", tmp_path / "new" / "bench.json") == 0
    rows = json.loads((tmp_path / "new" / "bench.json").read_text())["results"]
    assert [(row["suite"], row["backend"]) for row in rows if row["steps"] == 3] == [
        ("operator", "native"), ("backward", "native"), ("models", "native"), ("models", "native"),
        ("memory", "native"),
    ]  # fmt: skip
    printed = capsys.readouterr().out
    for row in rows[:-2]:
        assert row["robust"]["low"] <= row["robust"]["median"] <= row["robust"]["high"]
        assert f"{row['robust']['median']:.2f}x" in printed
        assert f"{row['dense']['median']:.2f}x" in printed


def test_a_users_model_and_bad_input(tmp_path, capsys):
    LlamaConfig(**LLAMA).save_pretrained(tmp_path / "text")
    ViTConfig().save_pretrained(tmp_path / "image")
    assert bench("--model", tmp_path / "text", "--tokens", 8) == 0
    assert "native" in capsys.readouterr().out
    for arguments, message in [
        (["--model", tmp_path / "text"], "takes at most 64 tokens"),
        (["--model", tmp_path / "image"], "not a text model"),
        (["--model", tmp_path], "cannot read the model"),
        (["--steps", -1], "steps must be"),
        (["--backend", "fast"], "unknown backend"),
        (["--out", tmp_path / "text" / "config.json" / "x"], "cannot write"),
    ]:
        assert bench(*arguments) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_dense_baseline_keeps_half_precision(dtype):
    tensors = [x.to(dtype) for x in random_qkv()]
    expected = pa.attention(*tensors, penalty="huber")
    found = dense_attention(*tensors, Settings("huber"))
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0.05)
