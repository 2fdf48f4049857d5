"""`make gpu-check`, tried on the CPU."""

import json

import pytest
import torch

from tests.devices import check, worker

TROUBLE = """
import os, time, pytest, __main__

pytestmark = pytest.mark.gpu
__main__.SECONDS_FOR_A_TEST = 1

def test_crashes(): os.abort()
def test_hangs(): time.sleep(600)
@pytest.mark.parametrize("right", [True, False])
def test_either(right): assert right, "it was wrong"
def test_skips(): pytest.skip("not here")
"""


@pytest.fixture
def on_the_cpu(tmp_path):
    return check.Check("cpu", 600, tmp_path, tmp_path / "result.json")


@pytest.mark.skipif(torch.accelerator.is_available(), reason="this machine has a GPU")
def test_without_a_gpu_it_says_so_and_writes_nothing(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        check.main(["--out", str(tmp_path / "result.json")])
    assert "finds no GPU, so nothing was checked" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_step_that_runs_out_of_time_keeps_what_it_wrote(on_the_cpu, tmp_path):
    (partial := tmp_path / "partial.json").write_text("[1]")
    on_the_cpu.step("slow", ["-c", "import time; time.sleep(600)"], 0.1, partial)
    assert on_the_cpu.save(finished=True) == "incomplete"
    on_the_cpu.step("broken", ["-c", "raise SystemExit('no driver')"], 600, tmp_path / "absent")
    on_the_cpu.save(finished=True)
    saved = json.loads(on_the_cpu.out.read_text())
    assert (saved["format"], saved["verdict"]) == (1, "failed")
    assert [(x["outcome"], x["output"].strip(), x["result"]) for x in saved["steps"].values()] == [
        ("timed out", "", [1]),
        ("failed", "no driver", None),
    ]


def test_with_no_time_nothing_passes(tmp_path, capsys):
    options = ["--device", "cpu", "--minutes", "1e-9", "--out", str(tmp_path / "result.json")]
    assert check.main(options) == 1
    assert "The check on cpu: incomplete" in capsys.readouterr().out


@pytest.mark.integration
def test_the_tests_go_on_past_a_crash_and_a_hang(on_the_cpu, tmp_path, monkeypatch):
    (tmp_path / "test_trouble.py").write_text(TROUBLE)
    monkeypatch.setattr(check, "TESTS", [tmp_path / "test_trouble.py"])
    on_the_cpu.variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    on_the_cpu.run_tests(1)
    found = {x["name"].partition("::test_")[2]: x for x in worker.results(tmp_path / "tests")}
    assert list(found) == ["crashes", "hangs", "either[True]", "skips", "either[False]"]
    outcomes = [x["outcome"] for x in found.values()]
    assert outcomes == ["failed", "failed", "passed", "skipped", "failed"]
    for name, sign in ("crashes", "Aborted"), ("hangs", "Timeout"), ("either[False]", "was wrong"):
        assert sign in found[name]["output"]


@pytest.mark.slow
def test_its_commands_run(on_the_cpu):
    on_the_cpu.run_commands()
    assert len(on_the_cpu.steps) == 4
    for step in on_the_cpu.steps.values():
        assert step["outcome"] == "passed", step["output"]
        assert step["result"]
