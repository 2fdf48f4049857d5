import inspect

import pytest

import proattention as pa
from proattention.attacks.text import Limits, Resources
from proattention.cli import _commands, main
from proattention.training import Result
from tests.evaluation import fakes
from tests.training.samples import interrupt_after


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fakes.save(fakes.classifier(), "model")
    fakes.write_reviews(tmp_path / "data.jsonl", 12)

    def run(flags):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(f"train model data.jsonl {flags}".split())
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_run_stops_resumes_and_says_what_it_did(run, monkeypatch):
    flags = "--out out --attack deepwordbug --max-words-changed 0.2 --gamma 3 --epochs 2"
    interrupt_after(monkeypatch, 1)
    status, _, err = run(flags)
    assert (status, "The same command resumes" in err) == (130, True)
    status, out, err = run(flags)
    assert status == 0
    assert "Resuming after 1 epoch" in err
    assert "Method: augment, attack deepwordbug" in err
    assert "came from attacks on 10; clean accuracy" in out
    assert "robustness is not measured" in out
    assert out.endswith("proattention evaluate out DATA --against model\n")
    assert pa.status(pa.load("out"))[0].settings.penalty == pa.MCP(3)


def test_a_model_with_a_new_head_is_not_compared_with_its_original(run):
    out = run("--out out --new-head --epochs 1")[1]
    assert out.endswith("proattention evaluate out DATA --defence none\n")


def test_bad_input_exits_with_one_message(run):
    status, out, err = run("--out out --mix-alpha 1")
    assert (status, out) == (2, "")
    assert err.strip() == "Error: --mix-alpha has no use in plain training on text; leave it out"
    assert run("")[0] == 2


def test_every_flag_reaches_train(monkeypatch, tmp_path):
    calls = []
    result = Result(tmp_path, {"new_head": False}, [], [])
    monkeypatch.setattr(pa.training, "train", lambda *_, **kw: calls.append(kw) or result)
    flags = dict.fromkeys(inspect.signature(_commands.train).parameters, 1)
    others = {"config": None, "penalty": "mcp", "delta": None, "layers": "0", "out": tmp_path}
    others["model"] = "model"
    _commands.train(**flags | others)
    assert {*calls[0], "model", "data", "out", "progress"} == {
        *inspect.signature(pa.train).parameters
    }
    assert calls[0]["limits"] == Limits(**{n: 1 for n in vars(Limits()) if n != "beam_queries"})
    assert calls[0]["resources"] == Resources(**dict.fromkeys(vars(Resources()), 1))
