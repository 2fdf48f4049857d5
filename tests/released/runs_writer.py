"""Writes 0.1.0-runs.tar.xz: `python -m tests.released.runs_writer`.

It must be run with the source and the other tests of commit 614c794, which is release 0.1.0. An
archive from later code would compare that code with itself. No test imports this module.
"""

import json
import pickle
import tarfile
import tempfile
from contextlib import chdir, contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import proattention as pa
from tests.released import runs, runs_inputs
from tests.released.comparison import read, unit_file


def record(name):
    out = runs.RECORDED / name
    out.mkdir(parents=True)
    if name in runs.EXPLANATIONS:
        printed = runs.EXPLANATIONS[name]()
        (out / "content.json").write_text(json.dumps(printed.to_dict()))
    elif name in runs.TRAININGS:
        runs.TRAININGS[name](out=out)
        (out / "logits.json").write_text(json.dumps(runs.logits(pa.load(out))))
        return
    else:
        result = (runs.EVALUATIONS | runs.TUNINGS)[name](out=out)
        if name in runs.TUNINGS:
            outcome = {"helps": result.helps, "summary": result.summary}
            (out / "outcome.json").write_text(json.dumps(outcome))
        printed = pa.Report.load(out)
        (out / "report.html").unlink()  # large, and written afresh by every run
    (out / "printed.txt").write_text(str(printed), encoding="utf-8")


@contextmanager
def stopping(owner, method, calls):
    """Press Ctrl-C just before `method` would be called once more than this."""
    real, made = getattr(owner, method), count()

    def stop(*arguments):
        if next(made) == calls:
            raise KeyboardInterrupt
        return real(*arguments)

    with patch.object(owner, method, stop), pytest.raises((KeyboardInterrupt, SystemExit)):
        yield


def stop_half_way():
    # isort: off
    from proattention.evaluation._store import Store
    from proattention.training._run import Run
    from proattention.tuning import _descent
    # isort: on

    for name in runs.STOPPED_EVALUATIONS:
        with stopping(Store, "add", len(read(unit_file(runs.RECORDED / name))) // 2):
            runs.EVALUATIONS[name](out=runs.STOPPED / name)
    for name in runs.STOPPED_TUNINGS:
        saving = patch.object(_descent, "SECONDS_BETWEEN_SAVES", 0)
        with saving, stopping(_descent.Descent, "_take_step", 2):
            runs.TUNINGS[name](out=runs.STOPPED / name)
    with stopping(Run, "_save", 1):
        runs.TRAININGS[runs.STOPPED_TRAINING](out=runs.STOPPED / runs.STOPPED_TRAINING)


def write_single_files():
    runs.command(runs.BENCH, "bench.json")
    runs.SOME_LAYERS.save("layers.json")
    Path("pickles").mkdir(exist_ok=True)
    Path("pickles/config.pickle").write_bytes(pickle.dumps(runs.SOME_LAYERS))
    models = {
        "bert": pa.load("defended"),
        "pixels": pa.robustify(runs.filled(runs.Pixels(), "pixels"), pa.MCP(gamma=2)),
        "network": pa.robustify(runs.filled(runs.Network(), "network"), pa.L1()),
        "handwritten": pa.robustify(runs.Handwritten(), pa.HuberMCP(0.1, 1)),
    }
    answers = {}
    for kind, model in models.items():
        answers[kind] = {"robust": runs.answers(kind, model)}
        with pa.disabled(model):
            answers[kind]["plain"] = runs.answers(kind, model)
        torch.save(model, f"pickles/{kind}.pt")
    Path("pickles/answers.json").write_text(json.dumps(answers))


def pack():
    def unowned(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(runs.ARCHIVE, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=unowned)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runs_inputs.write()
        for name in runs.EVALUATIONS | runs.TUNINGS | runs.TRAININGS | runs.EXPLANATIONS:
            record(name)
        stop_half_way()
        write_single_files()
        pack()
