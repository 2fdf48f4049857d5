import json

import pytest

import proattention as pa
from proattention.cli import main
from proattention.tuning import _method
from tests.evaluation import fakes
from tests.tuning import planted


def test_the_command_writes_settings_that_evaluate_reads(tmp_path, capsys, monkeypatch):
    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, " ".join(" ".join(capsys.readouterr()).split())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_method, "TRIALS", 0)
    fakes.save(planted.classifier(), tmp_path / "model")
    lines = (json.dumps({"text": text, "label": label}) for text, label in planted.reviews(80))
    (tmp_path / "data.jsonl").write_text("\n".join(lines))
    shared = "model data.jsonl --attack typos --max-words-changed 0.1"
    tune = f"tune {shared} --limit 60 --descent-steps 18 --out run"

    status, said = run(f"{tune} --no-report")
    assert (status, "nothing was measured" in said) == (0, True)
    status, said = run(tune)
    report = pa.Report.load("run")
    assert (status, report.verdict("worst")) == (0, "helps")
    assert report.headline in said
    assert sum(report.settings["tuning"]["rows"].values()) == 60
    assert run(f"evaluate {shared} --config run/proattention.json --limit 21 --out again")[0] == 0
    assert pa.Report.load("again").results == report.results
    status, said = run(f"{tune} --seed 1")
    assert (status, "other settings" in said) == (2, True)
