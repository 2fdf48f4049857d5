"""The direct attack on the plain model, taking turns with TextAttack's on the rows of SST-2 dev.

python against_textattack.py SST2_DEV_TSV TEXTATTACKS_PYTHON results/NAME.json ATTACK=ROWS ...
"""

import dataclasses
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from stand_ins import ours, summary, turns

from proattention._models.precision import FLOAT32, precisions_on
from proattention._tasks.text.attacks import TextAttacks


def theirs(worker, name, rows):
    print(json.dumps([name, rows]), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def compare(worker, name, data, count):
    (attack,) = TextAttacks(name, {}).configured("cpu")
    assert not attack.substitutes, "install WordNet first"
    direct = dataclasses.replace(attack, searches={"direct": attack.searches["direct"]})
    contestants = {
        "textattack": partial(theirs, worker, name),
        "default": ours(direct, FLOAT32),
        "fast": ours(direct, precisions_on(torch.device("cpu"))[0]),
    }
    found = {key: [] for key in contestants}
    for rows in turns(data, count):
        for key, contestant in contestants.items():
            found[key].append(contestant(rows))
    rival = found["textattack"]
    return {key: summary(own, rival, rival) for key, own in found.items()}


def main(data, python, out, *attacks):
    command, results = [python, Path(__file__).with_name("run_textattack.py")], {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as worker:
        for name, count in (each.split("=") for each in attacks):
            results[name] = compare(worker, name, data, count)
            Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
