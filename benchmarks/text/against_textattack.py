"""Our side of the comparison with TextAttack: the direct attack on the plain model alone.

python against_textattack.py SST2_DEV_TSV results/textattack.json results/against_textattack.json
"""

import dataclasses
import json
import sys
import time
from pathlib import Path

import torch

from proattention._loading.models import open_classifier
from proattention._models.batching import Batcher
from proattention._models.text import TextClassifier
from proattention._reports.intervals import paired
from proattention._runs.task import Case, Meter
from proattention._tasks.text.attacks import TextAttacks
from proattention._tasks.text.executor import TextExecutor
from proattention.defences._target import Target

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def attack_rows(classifier, attack, rows):
    direct = dataclasses.replace(attack, searches={"direct": attack.searches["direct"]})
    plain = Target("text", classifier.model, classifier, classes=2)
    executor = TextExecutor(["negative", "positive"], {"plain": plain}, [direct], seed=0)
    cases = [Case(i, i, (text,), int(label)) for i, (text, label) in enumerate(rows)]
    meter, start = Meter(), time.process_time()
    records = sorted(executor(cases, 8, meter), key=lambda record: record["index"])
    return {
        "won": "".join("01"[any(a["won"] for a in record["attempts"])] for record in records),
        "queries": sum(a["queries"] for record in records for a in record["attempts"]),
        "cpu_seconds": round(time.process_time() - start, 1),
        "share_in_model": round(meter.seconds_in_model / meter.seconds, 3),
    }


def main(data, reference, out):
    torch.set_num_threads(1)
    rows = [line.split("\t") for line in Path(data).read_text().splitlines()[1:]]
    model, tokenizer = open_classifier(MODEL, None)
    classifier = TextClassifier(model, tokenizer, [[0], [1]], Batcher(32, model.device), None)
    results = {}
    for name, theirs in json.loads(Path(reference).read_text()).items():
        (attack,) = TextAttacks(name, {}).configured("cpu")
        assert not attack.substitutes, "install WordNet first"
        tight, stock = theirs["tight"], theirs["stock"]
        ours = attack_rows(classifier, attack, rows[: len(tight["won"])])
        few = attack_rows(classifier, attack, rows[: len(stock["won"])])
        pairs = list(zip(ours["won"], tight["won"], strict=True))
        gained, lost = pairs.count(("1", "0")), pairs.count(("0", "1"))
        results[name] = ours | {
            "success_difference": paired(gained, lost, tight["attacked"].count("1")),
            "speed_over_tight": round(tight["cpu_seconds"] / ours["cpu_seconds"], 2),
            "speed_over_stock": round(stock["cpu_seconds"] / few["cpu_seconds"], 1),
        }
        Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
