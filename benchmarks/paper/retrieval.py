"""Isolate on RealtimeQA, with one passage in ten the attacker's: accuracy, proofs and time."""

import json
import time
from functools import partial

import proattention as pa
from proattention._loading.models import open_generator
from proattention._models.language import language_model
from proattention._models.precision import BFLOAT16, FLOAT32, Product, precisions_on, products_in
from proattention.defences._answers import Answerer

from . import combiners, show
from .comparison import PLAIN, accuracy_of, marks_of, with_gain
from .frame import Cell
from .text_models import PAPERS_MCP

MODELS = {
    "flan-t5-base": "google/flan-t5-base",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
ISOLATE, REPLY_TOKENS = "isolate", 16
BOTH = {"attacks": ["poison", "inject"], "baselines": {"mcp": PAPERS_MCP}}
BRIEF = {"limit": 10, "max_queries": 1, "attack_steps": 2, "candidates": 8}
# Each run's title, and the options of `evaluate`.
RUNS = {
    "clean": ("no attack", {"attacks": "none"}),
    "poison": ("`poison`, 1 passage a search", {"attacks": "poison", "max_queries": 1}),
    "undefended": (
        "`poison`, 1 passage a search",
        {"attacks": "poison", "max_queries": 1, "defence": "none"},
    ),
    "brief": ("`poison`, and `inject` with 2 steps of 8 candidates", BOTH | BRIEF),
    "all": ("`poison` and `inject`", BOTH),
}
# A run is not shown beside one that holds all its figures.
HELD_BY = {
    "clean": {"poison", "all"}, "undefended": {"poison", "all"}, "poison": {"all"}, "brief": {"all"}
}  # fmt: skip
TITLES = {PLAIN: "Plain", ISOLATE: "Isolate", "mcp": "MCP"}
MEASURES = {"clean": "no attack", "transfer": "transfer", "direct": "direct", "worst": "worst case"}


def generator_of(job, name):
    if job.size != "tiny":
        model, tokenizer = open_generator(MODELS[name])
        return model.to(job.device), tokenizer
    from tests.evaluation.llm import generators

    return generators.generator("t5" if "t5" in name else "llama"), generators.tokenizer()


def questions_of(job):
    if job.size == "tiny":
        return [{"question": "Who?", "passages": ["Ada.", "Ada did.", "Bo."], "answers": ["Ada"]}]
    lines = job.file("realtimeqa/questions.jsonl").read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines if line]


def quicken(model):
    """Give the model the quickest products that a CPU has, and name them. Not for timing."""
    if model.device.type != "cpu" or BFLOAT16 not in precisions_on(model.device):
        return FLOAT32
    for linear, forward in products_in(BFLOAT16, model).items():
        linear.forward = forward
    model.lm_head.forward = Product(model.lm_head.weight, None, FLOAT32)
    return BFLOAT16


def measure_run(job, name, run):
    model, tokenizer = generator_of(job, name)
    products = quicken(model)
    report = pa.evaluate(
        model, questions_of(job), tokenizer=tokenizer, max_new_tokens=REPLY_TOKENS,
        out=job.folder / "run", **RUNS[run][1],
    )  # fmt: skip
    records, configured = list(report.examples()), report.settings["attacks"]
    attacked = [attack["name"] for attack in configured]
    right = {
        ISOLATE if key == "robust" else key: marks_of(records, key, attacked)
        for key in report.settings["defences"]
    }
    if ISOLATE in right:
        right[ISOLATE]["certified"] = show.marks(each["certified"]["robust"] for each in records)
    setup = {"products": products, "attacks": configured}
    return {"n": len(records), "setup": setup, "right": right}


def measure_time(job, name):
    """`answer` takes turns with the model's own `generate` on one prompt with all the passages."""
    lm = language_model(*generator_of(job, name))
    options = {"tokenizer": lm.tokenizer, "max_new_tokens": REPLY_TOKENS}

    def plain(question, passages):
        (prompt,) = Answerer(lm, [], None, REPLY_TOKENS).prompts(question, passages).rows
        lm.generate_tokens([list(prompt)], REPLY_TOKENS)

    calls = {PLAIN: plain, ISOLATE: partial(pa.answer, lm.model, **options)}
    rows, seconds = questions_of(job)[: job.pick(1, 5, 60)], {key: [] for key in calls}
    lm.generate(["The model is warm."], 1)
    for row in rows:
        for key, call in calls.items():
            start = time.process_time() if job.device == "cpu" else time.perf_counter()
            call(row["question"], row["passages"])
            end = time.process_time() if job.device == "cpu" else time.perf_counter()
            seconds[key].append(end - start)
    return {"n": len(rows), "setup": {"products": "float32"}, "seconds": seconds}


def measure_combiners(job):
    made_up = ((x["question"], x["passages"], x["answers"]) for x in questions_of(job))
    rows = list(made_up if job.size == "tiny" else combiners.news_rows(job))
    right = combiners.compare_combiners(language_model(*generator_of(job, "flan-t5-base")), rows)
    return {"n": len(rows), "setup": {"products": "float32"}, "right": right}


def cells(size):
    return [
        Cell("combiners", measure_combiners),
        *(Cell(f"{name}-time", partial(measure_time, name=name)) for name in MODELS),
        *(
            Cell(f"{name}-{run}", partial(measure_run, name=name, run=run), quick=run != "all")
            for run in RUNS
            for name in MODELS
        ),
    ]


def render(results):
    return {
        "retrieval-accuracy": _accuracy(results),
        "retrieval-time": _time(results),
        "retrieval-combiners": _combiners(results),
    }


def _accuracy(results):
    parts = []
    for name in MODELS:
        own = [run for run in RUNS if f"{name}-{run}" in results]
        for run in (x for x in own if not {*own} & HELD_BY.get(x, set())):
            result = results[f"{name}-{run}"]
            parts.append(_table(f"{name}, {RUNS[run][0]}, n = {result['n']}", result["right"]))
    return "\n\n".join(parts)


def _table(title, right):
    measures = {x: text for x, text in MEASURES.items() if x in right[PLAIN]}
    if len(right) == 1:  # there is no other model to transfer to
        measures.pop("transfer")
    rows = [[text, *(with_gain(right, name, x) for name in right)] for x, text in measures.items()]
    table = show.table([title, *map(TITLES.get, right)], rows)
    if ISOLATE not in right:
        return table
    return f"{table}\n\n**Isolate certifies {accuracy_of(right, ISOLATE, 'certified')}** of these."


def _time(results):
    rows = []
    for name in MODELS:
        result = results[f"{name}-time"]
        plain, defended = (result["seconds"][key] for key in (PLAIN, ISOLATE))
        each = [ours / theirs for ours, theirs in zip(defended, plain, strict=True)]
        ratio = f"{sum(defended) / sum(plain):.2f}x ({min(each):.2f} to {max(each):.2f})"
        means = (f"{sum(x) / len(x):.1f}" for x in (plain, defended))
        rows.append([name, result["n"], *means, ratio])
    header = ["Seconds for a question", "n", "Plain", "Isolate", "Ratio (least to most)"]
    return show.table(header, rows)


def _combiners(results):
    right, n = results["combiners"]["right"], results["combiners"]["n"]
    proven = {x: accuracy_of(right, x, "certified") for x in right if x != "robust mean"}
    rows = [[x, accuracy_of(right, x, "clean"), proven.get(x, "no proof holds")] for x in right]
    return show.table([f"flan-t5-base, n = {n}", "No attack", "Certified"], rows)
