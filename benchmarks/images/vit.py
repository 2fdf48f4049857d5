"""ViT-B/16, plain and with the paper's MCP, under 7 steps of PGD. The run resumes if stopped.

python vit.py LABELS_CSV RUN_FOLDER results/vit.json
"""

import shutil
import sys
from pathlib import Path

import proattention as pa


def main(data, folder, out):
    report = pa.evaluate(
        "google/vit-base-patch16-224",
        data,
        "pgd",
        penalty=pa.MCP(gamma=4),
        epsilon=["1/255", "4/255"],
        attack_steps=7,
        limit=32,
        batch_size=2,
        out=folder,
    )
    print(report)
    shutil.copyfile(Path(folder, "report.json"), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
