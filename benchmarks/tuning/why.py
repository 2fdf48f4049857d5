"""What the attacks do inside the plain model, and how much ignoring the edits could buy.

python why.py MODEL MEASURED_RUN_FOLDER results/NAME.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from replay import Run
from setups import LEAST_LETTERS

from proattention._adapters.probes import watching
from proattention.attacks.text import Recipe

RESAMPLES = 2000


def deletion(word, rng):
    return [""] if len(word.text) >= LEAST_LETTERS else []


def inside(run, text, spans):
    """The attention that the spans get, and the share of other tokens nearer to the estimate."""
    encoded = run.tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
    start, end = encoded.pop("offset_mapping")[0].T
    edited = torch.stack([(start < last) & (end > first) for first, last in spans]).any(0)
    others, layers = ~edited & (end > start), []

    def add(seen):
        weights, values = seen.plain[0], seen.values[0]
        residuals = torch.cdist(weights @ values, values).mean(1)
        farther = residuals[:, edited, None] > residuals[:, None, others]
        layers.append([weights[..., edited].sum(-1).mean(), farther.float().mean()])

    with torch.no_grad(), watching(run.model, add):
        run.model(**encoded)
    return [*np.mean(layers, axis=0), int(edited.sum()) / len(spans)]


def mean_with_interval(values):
    values = values[~np.isnan(values)]
    draws = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(1)
    low, high = np.quantile(draws, [0.025, 0.975])
    return {"mean": float(values.mean()), "low": float(low), "high": float(high), "n": len(values)}


def main(name, folder, out):
    run, figures = Run(name, folder), []
    for record in run.records:
        wins = [a for a in record["attempts"] if a["won"] and a["target"] == "plain" and a["edits"]]
        if wins and record["clean"]["plain"]["correct"]:
            before = inside(run, record["input"][0], [e["before"] for e in wins[0]["edits"]])
            after = inside(run, wins[0]["input"][0], [e["after"] for e in wins[0]["edits"]])
            figures.append([*before, *after, after[0] - before[0]])
    measures = ("attention", "farther than others", "tokens a word")
    names = [f"{each} {when}" for when in ("before", "after") for each in measures]
    columns = zip([*names, "attention won"], np.array(figures, dtype=float).T, strict=True)
    results = {key: mean_with_interval(column) for key, column in columns}

    records = run.attack(Recipe("deletion", [deletion], protected=()), range(len(run.cases)))
    survivors = {each["index"] for each in records if each["worst"]["model"]["correct"]}
    results["under deletion"] = run.accuracy(survivors)
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
