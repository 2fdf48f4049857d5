"""`bench --text`, on a tiny model. No test asserts a speed."""

import json

import pytest
import torch

import proattention as pa
from proattention._bench import real_text
from proattention._bench.plans import ModelJob
from proattention._settings import Settings
from tests.bench.test_bench import bench
from tests.evaluation.llm.generators import generator, tokenizer

pytestmark = pytest.mark.usefixtures("quick_collections")
TEXT = "The kernel skips what it can prove."


@pytest.fixture
def folder(tmp_path):
    generator("llama").save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path


def test_the_saved_weights_read_the_text_with_the_default_penalty(folder):
    job = ModelJob(str(folder), 2, 8, text=folder / "text.txt")
    workload = real_text.text_workload(job, [Settings(steps=2)], torch.empty(0))
    defended = workload.robust[2]
    model = type(defended.func).from_pretrained(folder)
    tokens = torch.tensor(tokenizer()(TEXT).input_ids[:16]).view(2, 8)
    torch.testing.assert_close(workload.baselines["plain"]()[0], model(tokens)[0])
    assert "huber(delta=10), 2 steps" in str(pa.status(defended.func))


def test_a_long_run_is_timed_in_few_rounds_without_its_memory(folder, monkeypatch, capsys):
    monkeypatch.setattr(real_text, "_LONG_TOKENS", 16)
    flags = ["--text", folder / "text.txt", "--tokens", 2, "--rounds", 2]
    assert bench("--model", folder, *flags, "--out", folder / "out.json") == 0
    saved = json.loads((folder / "out.json").read_text())
    (row,) = saved["results"]
    assert (saved["settings"]["inputs"], row["backend"]) == ("text.txt", "native")
    assert row["robust"]["median"] > 0
    assert row["robust_mib"] is None
    assert "95%" not in capsys.readouterr().out


def test_bad_text_gets_one_message(folder, capsys):
    (folder / "binary").write_bytes(b"\xff\xfe\xff")
    for arguments, message in [
        (["--text", folder / "text.txt"], "needs --model"),
        (["--model", folder, "--text", folder / "text.txt"], "gives 35 tokens"),
        (["--model", folder, "--text", folder / "binary"], "as UTF-8"),
        (["--model", folder, "--text", folder / "missing"], "cannot read"),
    ]:
        assert bench(*arguments, "--tokens", 8) == 2
        assert message in capsys.readouterr().err
