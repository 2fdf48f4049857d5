"""Writes 0.1.0-runs.tar.xz: `python -m tests.released.runs_writer`.

It must be run with the source and the other tests of commit 614c794, which is release 0.1.0. An
archive from later code would compare that code with itself. No test imports this module.
"""

import json
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import proattention as pa
from tests.released import runs, runs_inputs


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
        pack()
