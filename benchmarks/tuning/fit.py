"""Tune a model, leaving the 300 held-out rows to `measure.py`.

python fit.py sst2|news MODEL DATA RUN_FOLDER MINUTES
"""

import sys
import time

from setups import HELD_OUT, LIMITS, setup_of

import proattention as pa


def main(task, model, file, folder, minutes):
    data, attack = setup_of(task, file)
    config = pa.tune(
        model, data, attack, limits=LIMITS, minutes=float(minutes), holdout=HELD_OUT, out=folder,
        report=False,
    )  # fmt: skip
    print(config.summary, f"CPU seconds: {time.process_time():.0f}", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
