"""Plain, the default and the paper's MCP on flan-T5-small, under typos in the instruction.

python prompts.py SST2_DEV_TSV deepwordbug RUN_FOLDER results/deepwordbug.json
python prompts.py SST2_DEV_TSV typos RUN_FOLDER results/typos.json
"""

import shutil
import sys
from pathlib import Path

import proattention as pa
from proattention.attacks.text import Limits

INSTRUCTION = (
    "Read the movie review below and decide whether its sentiment is negative or positive."
)
LIMITS = {
    "deepwordbug": Limits(max_words_changed=0.2, beam_queries=64),
    "typos": Limits(max_words_changed=1),
}


def main(data, attack, folder, out):
    report = pa.evaluate(
        "google/flan-t5-small",
        data,
        attack,
        baselines={"mcp-4": pa.MCP(gamma=4)},
        instruction=INSTRUCTION,
        label_words=["negative", "positive"],
        limits=LIMITS[attack],
        search_rows=16,
        limit=150,
        out=folder,
    )
    print(report)
    shutil.copyfile(Path(folder, "report.json"), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
