"""The CPU time of a training step with each method, as a ratio to plain fine-tuning.

    OMP_NUM_THREADS=1 python benchmarks/train_cost.py MODEL DATA

Every method gets the same batches. The first step warms up, and is not counted.
"""

import sys
import tempfile
import time
from unittest.mock import patch

import proattention as pa
from proattention.attacks.text import Limits
from proattention.training._run import TrainingRun

SHARED = {"epochs": 1, "batch_size": 16, "limit": 176, "held_out": 0, "precision": "fp32"}
NO_POOL = {"clean_epochs": 0, "attack_rows": 1, "limits": Limits(max_queries=1)}
WAYS = {
    "plain": {},
    "plain with MCP": {"penalty": "mcp"},
    "hotflip": {"method": "hotflip"},
    "freelb": {"method": "freelb"},
    "pgd": {"method": "pgd"},
    "ta-vat": {"method": "ta-vat"},
    "mixada": {"method": "mixada", **NO_POOL},
}


def step_seconds(model, data, options):
    marks = []

    def marking(method):
        return lambda run: (marks.append(time.process_time()), method(run))

    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(TrainingRun, "start_step", marking(TrainingRun.start_step)),
        patch.object(TrainingRun, "end_step", marking(TrainingRun.end_step)),
    ):
        pa.train(model, data, out, device="cpu", progress=False, **SHARED | options)
    return [end - start for start, end in zip(marks[2::2], marks[3::2], strict=True)]


def main(model, data):
    plain = None
    for name, options in WAYS.items():
        seconds = step_seconds(model, data, options)
        plain = plain or seconds
        ratios = [ours / theirs for ours, theirs in zip(seconds, plain, strict=True)]
        print(
            f"{name}: {sum(seconds) / len(seconds):.2f} s a step, {sum(seconds) / sum(plain):.1f}x "
            f"({min(ratios):.1f} to {max(ratios):.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
