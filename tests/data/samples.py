"""A small labelled set, and ways to save and read it."""

import csv
import io
import pickle

import numpy as np
import scipy.sparse

from proattention._data import read_examples

THINGS = ["film", "plot", "cast", "score", "ending", "script"]
ROWS = [
    (text.format(thing), label)
    for thing in THINGS
    for text, label in [
        ("The {} was good, really good.", "1"),
        ('A "dull" {}; I left the café early.', "0"),
        ("What a fine {} this is!", "1"),
        ("I hated the {} from the start.", "0"),
    ]
]
PAIRS = [
    (f"A woman is praising the {thing} loudly.", f"Someone {verb} the {thing}.", label)
    for thing in THINGS
    for verb, label in [("likes", "entailment"), ("wrote", "neutral"), ("hates", "contradiction")]
]


def as_csv(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(
        [header, *rows] if header else rows
    )
    return buffer.getvalue()


def save(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def flat(dataset):
    return [(*example.texts, example.label) for example in dataset.examples]


def read(folder, content, name="data.csv", **options):
    return read_examples(save(folder, content, name), **options)


def write_planetoid(raw):
    """Two training nodes, the 500 that the format keeps for validation, and two test nodes."""
    raw.mkdir(parents=True)
    x, y = scipy.sparse.csr_matrix(np.eye(3)[np.arange(504) % 3]), np.eye(2)[np.arange(504) % 2]
    parts = {"x": x[:2], "y": y[:2], "allx": x[:502], "ally": y[:502], "tx": x[502:], "ty": y[502:]}
    for name, part in (parts | {"graph": {0: [503], 503: [0]}}).items():
        (raw / f"ind.cora.{name}").write_bytes(pickle.dumps(part))
    (raw / "ind.cora.test.index").write_text("502\n503\n")
