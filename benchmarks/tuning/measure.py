"""The plain and the tuned model on the held-out rows.

python measure.py MODEL SST2_DEV_TSV CONFIG RUN_FOLDER results/NAME.json [WORDNET_FOLDER]

With a WordNet folder the attack is PWWS, whose search and synonyms the tuner never saw.
"""

import shutil
import sys
from pathlib import Path

from setups import HELD_OUT, LIMITS, NEIGHBOURS

import proattention as pa
from proattention.attacks.text import Resources


def main(name, data, config, folder, out, wordnet=None):
    report = pa.evaluate(
        name, data, "pwws" if wordnet else NEIGHBOURS, penalty=pa.Config.load(config),
        limits=LIMITS, resources=Resources(wordnet=wordnet), limit=HELD_OUT,
        out=folder, fast=True,
    )  # fmt: skip
    print(report)
    shutil.copyfile(Path(folder, "report.json"), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
