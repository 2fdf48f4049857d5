"""Plain, the paper's MCP and the scrambled control under a synonym attack, on SST-2 dev.

python sst2.py SST2_DEV_TSV RUN_FOLDER results/sst2.json
"""

import shutil
import sys
from pathlib import Path

import proattention as pa
from proattention.attacks.text import Limits, Recipe
from proattention.attacks.text._vectors import NeighbourLists

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LISTS = NeighbourLists()


def neighbours(word, rng):
    return LISTS.neighbours(word.text) if len(word.text) >= 4 else []


def main(data, folder, out):
    report = pa.evaluate(
        MODEL,
        data,
        Recipe("neighbours", [neighbours], protected=()),
        penalty=pa.MCP(gamma=4),
        baselines="scrambled",
        limits=Limits(max_words_changed=0.15, beam_queries=160),
        limit=200,
        out=folder,
    )
    print(report)
    shutil.copyfile(Path(folder, "report.json"), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
