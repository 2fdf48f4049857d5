"""One `evaluate` run as a stored result, and its figures as cells of a table."""

from dataclasses import replace

import proattention as pa
from proattention._support.errors import InputError
from proattention._tasks.text.stand_ins import AS_GIVEN
from proattention.attacks.text import Limits, Resources

from . import show
from .text_models import PAPERS_MCP, opened, tiny_model

PLAIN, MCP = "plain", "mcp"
ATTACKS = {
    "textfooler": "TextFooler", "textbugger": "TextBugger", "deepwordbug": "DeepWordBug",
    "pwws": "PWWS",
}  # fmt: skip
VECTORS = "counter-fitted-vectors.txt"


def compare(
    job, weights, rows, attacks, baselines=(), limits=None, seed=0, defence=(MCP, PAPERS_MCP)
):
    """Attack these weights as "plain" and under the named defence, beside the baselines.

    The result's `right[model][measure]` marks the rows that each model had right. The measures are
    "clean", "transfer", "direct" and "worst", over all the attacks, and each attack's own name.
    """
    model, tokenizer = opened(job, weights)
    limits = replace(limits or Limits(), beam_queries=job.pick(12, 160, 500))
    report = pa.evaluate(
        model, rows, attacks, defence=defence[1], baselines=baselines, limits=limits, seed=seed,
        resources=resources_of(job), tokenizer=tokenizer, out=job.folder / "run", device=job.device,
        max_length=weights.max_length, adaptive=False, fast=True,
    )  # fmt: skip
    records, configured = list(report.examples()), report.settings["attacks"]
    names = dict(zip(report.settings["defences"], [PLAIN, defence[0], *baselines], strict=True))
    attacked = [attack["name"] for attack in configured]
    setup = {"weights": weights.about, "products": "float32"}
    if rounded := set(report.settings["fast"].values()) - {AS_GIVEN}:
        setup["searches"] = min(rounded)
    if weights.max_length:
        setup["max_length"] = report.settings["max_length"]
    if job.size != "tiny":  # whose model is random, and whose sentence encoder is a folder
        setup["attacks"] = configured
        check_it_learnt(records)
    return {
        "n": len(records),
        "setup": setup,
        "right": {names[name]: marks_of(records, name, attacked) for name in names},
        "results": [row | {"defence": names[row["defence"]]} for row in report.results],
        "latency_ms": {names[name]: ms for name, ms in report.to_dict()["latency_ms"].items()},
    }


def check_it_learnt(records):
    """No attack moves a model that always gives one answer, so its figures would look robust."""
    if len({record["clean"][PLAIN]["prediction"] for record in records}) == 1:
        raise InputError("the plain model gives one answer to every row; train it differently")


def resources_of(job):
    if job.size == "tiny":
        encoder = str(tiny_model(job, "bert"))
        return Resources(wordnet="bundled", vectors="bundled", sentence_encoder=encoder)
    vectors = job.data / VECTORS if (job.data / VECTORS).exists() else "bundled"
    return Resources(wordnet=job.file("wordnet"), vectors=vectors)


def marks_of(records, name, attacks):
    def surviving(**kind):
        return show.marks(
            record["clean"][name]["correct"]
            and all(a["outcomes"][name]["correct"] for a in record["attempts"] if is_of(a, kind))
            for record in records
        )

    def is_of(attempt, kind):
        return kind.items() <= attempt.items()

    right = {"clean": show.marks(record["clean"][name]["correct"] for record in records)}
    if attacks:
        right["transfer"] = surviving(search="direct", target=PLAIN)
        right["direct"] = surviving(search="direct", target=name)
        right |= {each: surviving(search="direct", target=name, attack=each) for each in attacks}
        right["worst"] = show.marks(record["worst"][name]["correct"] for record in records)
        right["redrawn"] = surviving()  # differs from "worst" only for a random defence
    return right


def pooled(results):
    """`right` for the rows of several results together."""
    every = [result["right"] for result in results]
    return {
        name: {measure: "".join(right[name][measure] for right in every) for measure in measures}
        for name, measures in (every[0] if every else {}).items()
    }


def accuracy_of(right, name, measure):
    marks = right.get(name, {}).get(measure)
    return marks and show.percent(*show.accuracy(marks))


def gain_of(right, name, measure, over=PLAIN):
    if name == over:
        return ""
    marks = right.get(name, {}).get(measure)
    return marks and show.points(*show.gain(marks, right[over][measure]))


FIGURES = ("Clean", "Direct", "Direct gain", "Worst", "Worst gain")


def figures_of(right, name):
    """One model's cells under the heading `FIGURES`."""
    attacked = [
        cell(right, name, measure)
        for measure in ("direct", "worst")
        for cell in (accuracy_of, gain_of)
    ]
    return [accuracy_of(right, name, "clean"), *attacked]


def conditions(results):
    """What the stored results say of how they were measured."""
    setups = [result["setup"] for result in results.values()]
    precision = " and ".join(sorted({setup["products"] for setup in setups}))
    notes = dict.fromkeys(
        note
        for setup in setups
        for attack in setup.get("attacks", ())
        for note in attack["substitutes"]
    )
    lines = [show.provenance(results)]
    lines += [f"Matrix products were in {precision}."] * bool(precision)
    searches = " and ".join(sorted({setup["searches"] for setup in setups if "searches" in setup}))
    lines += [f"Searches with `--fast` were in {searches}."] * bool(searches)
    lines += [f"In the attacks, {'; '.join(notes)}."] * bool(notes)
    return "\n".join(lines)
