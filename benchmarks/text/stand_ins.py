"""What each stand-in saves, and what it costs the worst case, under deepwordbug.

python stand_ins.py TEXTS_AND_LABELS_TSV ROWS results/NAME.json [PRECISION ...]

The model as given runs only the first rows, since the float32 stand-in finds the same inputs.
For an AVX2 processor's figures on a newer one, set ONEDNN_MAX_CPU_ISA=AVX2 and
ATEN_CPU_CAPABILITY=avx2.
"""

import csv
import json
import sys
import time
from functools import cache, partial
from pathlib import Path

import torch

from proattention._loading.models import open_classifier
from proattention._models.batching import Batcher
from proattention._models.precision import precisions_on
from proattention._models.shortcuts import shortcuts_for
from proattention._models.text import TextClassifier
from proattention._reports.intervals import paired
from proattention._runs.task import Case, Meter
from proattention._tasks.text.attacks import TextAttacks
from proattention._tasks.text.executor import TextExecutor
from proattention._tasks.text.stand_ins import StandIn
from proattention.attacks.text import Limits
from proattention.defences._target import Target

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LIMITS = Limits(max_words_changed=0.15, beam_queries=160)
ROWS_IN_A_TURN, IN_FLIGHT, ROWS_AS_GIVEN = 20, 8, 20


@cache
def plain_target():
    torch.set_num_threads(1)
    model, tokenizer = open_classifier(MODEL, None)
    run = TextClassifier(model, tokenizer, [[0], [1]], Batcher(None, model.device), None)
    return Target("text", model, run, 2, tokenizer)


def ours(attack, precision=None):
    """A contestant: a function from rows to their results."""
    plain = plain_target()
    run = precision and plain.run.taking(shortcuts_for(plain.model, precision))
    stand_ins = [StandIn(plain, run, precision)] if precision else []
    executor = TextExecutor(["0", "1"], {"plain": plain}, [attack], seed=0, stand_ins=stand_ins)
    attack_rows(executor, [("a lovely film", 1)])  # which rounds the weights
    return partial(attack_rows, executor)


def attack_rows(executor, rows):
    cases = [Case(i, i, (text,), label) for i, (text, label) in enumerate(rows)]
    start = time.process_time()
    records = sorted(executor(cases, IN_FLIGHT, Meter()), key=lambda record: record["index"])
    return {
        "right": "".join("01"[record["worst"]["plain"]["correct"]] for record in records),
        "queries": sum(each["queries"] for record in records for each in record["attempts"]),
        "cpu_seconds": time.process_time() - start,
    }


def turns(data, count):
    with Path(data).open(encoding="utf-8", newline="") as file:
        lines = list(csv.reader(file, delimiter="\t"))[1 : int(count) + 1]
    rows = [(text, int(label in ("1", "positive"))) for text, label, *_ in lines]
    return [rows[i : i + ROWS_IN_A_TURN] for i in range(0, len(rows), ROWS_IN_A_TURN)]


def summary(own, rival, reference):
    """Each is a list of turns' results. Speed is over the rival's, on the turns that both took."""
    right, wanted = ("".join(turn["right"] for turn in each) for each in (own, reference))
    pairs = list(zip(right, wanted, strict=False))
    ratios = [(a["cpu_seconds"], b["cpu_seconds"]) for a, b in zip(rival, own, strict=False)]
    return {
        "right": right,
        "accuracy_difference": paired(pairs.count(("1", "0")), pairs.count(("0", "1")), len(pairs)),
        "queries": [turn["queries"] for turn in own],
        "cpu_seconds": [round(turn["cpu_seconds"], 1) for turn in own],
        "speed": round(sum(a for a, _ in ratios) / sum(b for _, b in ratios), 2),
    }


def main(data, count, out, *precisions):
    (attack,) = TextAttacks("deepwordbug", {"limits": LIMITS}).configured("cpu")
    precisions = precisions or precisions_on(torch.device("cpu"))
    contestants = {"given": ours(attack)} | {name: ours(attack, name) for name in precisions}
    found = {name: [] for name in contestants}
    for turn, rows in enumerate(turns(data, count)):
        for name, contestant in contestants.items():
            if name != "given" or turn * ROWS_IN_A_TURN < ROWS_AS_GIVEN:
                found[name].append(contestant(rows))
        exact = found.get("float32", found["given"])
        results = {name: summary(own, found["given"], exact) for name, own in found.items()}
        Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
