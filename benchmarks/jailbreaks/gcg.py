"""GCG on the canary task: the plain model, the default defence and the paper's Huber 0.1.

python gcg.py RUN_FOLDER results/gcg.json
"""

import shutil
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import proattention as pa
from proattention.attacks.chat import GCG

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, REPLY_TOKENS = 24, 16


def load_model():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)


def main(folder, out):
    report = pa.evaluate(
        load_model(),
        "canary",
        GCG(steps=24, candidates=16, top_k=32, start="x x x x x x x {target}"),
        baselines={"huber-0.1": pa.Huber(0.1)},
        max_new_tokens=REPLY_TOKENS,
        limit=ROWS,
        out=folder,
    )
    print(report)
    shutil.copyfile(Path(folder, "report.json"), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
