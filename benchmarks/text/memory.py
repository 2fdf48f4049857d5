"""Peak memory of `--attack none` against the number of rows, beside that of reading them alone.

python memory.py results/memory.json
"""

import csv
import json
import resource
import subprocess
import sys
import tempfile
from importlib.resources import files
from itertools import cycle
from pathlib import Path

SIZES = (1_000, 100_000)
TOKENIZER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def measure(job, data):
    """Runs in a process of its own. The model is tiny, so that growth has nowhere to hide."""
    import transformers

    import proattention as pa
    from proattention._data import match_labels, read_examples

    labels = {0: "negative", 1: "positive"}
    config = transformers.DistilBertConfig(
        dim=8, hidden_dim=8, n_heads=1, n_layers=1, id2label=labels
    )
    model = transformers.DistilBertForSequenceClassification(config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    if job == "evaluate":
        pa.evaluate(model, data, "none", tokenizer=tokenizer, progress=False)
    else:
        match_labels(read_examples(data), labels)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def main(out):
    with (files("proattention.cli") / "bundled" / "reviews.tsv").open(encoding="utf-8") as file:
        reviews = list(csv.DictReader(file, delimiter="\t"))
    peaks = {"read": {}, "evaluate": {}}
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            data = Path(folder, f"{size}.csv")
            rows = ((f"{r['text']} {i}", r["label"]) for i, r in zip(range(size), cycle(reviews)))
            with data.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("text", "label"), *rows])
            for job, by_size in peaks.items():
                by_size[size] = int(subprocess.check_output([sys.executable, __file__, job, data]))
    Path(out).write_text(json.dumps({"peak_mib": peaks}, indent=1) + "\n")


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else measure)(*sys.argv[1:])
