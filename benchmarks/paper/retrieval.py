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
from .comparison import PLAIN, accuracy_of, conditions, gain_of, marks_of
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
    "brief": ("that `poison`, and `inject` with 2 steps of 8 candidates", BOTH | BRIEF),
    "all": ("`poison` and `inject`", BOTH),
}
HELD_BY = {"clean": {"poison", "all"}, "poison": {"all"}, "brief": {"all"}}  # and so not shown
TITLES = {PLAIN: "Plain", ISOLATE: "Isolate", "mcp": "ProAttention, the paper's MCP"}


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
    parts, used, missing = [], {}, []
    for name in MODELS:
        own = [run for run in RUNS if f"{name}-{run}" in results]
        if "all" not in own:
            lacks = "`inject` and ProAttention" if "poison" in own else "any attack"
            lacks = "the full attacks" if "brief" in own else lacks
            missing.append(f"{lacks} on {name}" if own else name)
        for run in (x for x in own if not {*own} & HELD_BY.get(x, set())):
            result = used[f"{name}-{run}"] = results[f"{name}-{run}"]
            parts.append(_table(f"{name}, {RUNS[run][0]}, n = {result['n']}", result["right"]))
    note = f"Not measured: {'; '.join(missing)}.\n"
    return "\n\n".join([*parts, note * bool(missing) + conditions(used)])


def _table(title, right):
    measures = [x for x in ("clean", "transfer", "direct", "worst") if x in right[PLAIN]]
    rows = [
        [measure, *(_with_gain(right, name, measure) for name in right)] for measure in measures
    ]
    rows.append(["certified", *(accuracy_of(right, name, "certified") or "" for name in right)])
    return show.table([title, *map(TITLES.get, right)], rows)


def _with_gain(right, name, measure):
    gain = f", gain {gain_of(right, name, measure)}" * (name != PLAIN)
    return accuracy_of(right, name, measure) + gain


def _time(results):
    used = {name: results[key] for name in MODELS if (key := f"{name}-time") in results}
    rows = [[name] for name in MODELS if name not in used]
    for name, result in used.items():
        plain, defended = (result["seconds"][key] for key in (PLAIN, ISOLATE))
        each = [ours / theirs for ours, theirs in zip(defended, plain, strict=True)]
        ratio = f"{sum(defended) / sum(plain):.2f}x ({min(each):.2f} to {max(each):.2f})"
        means = (f"{sum(x) / len(x):.1f}" for x in (plain, defended))
        rows.append([name, result["n"], *means, ratio])
    header = ["Seconds for a question", "n", "Plain", "Isolate", "Ratio (least to most)"]
    return f"{show.table(header, sorted(rows))}\n\n{conditions(used)}"


def _combiners(results):
    if not (result := results.get("combiners")):
        return show.provenance({})
    right = result["right"]
    proven = {name: accuracy_of(right, name, "certified") for name in right}
    proven["robust mean"] = "no proof"
    rows = [[name, accuracy_of(right, name, "clean"), proven[name]] for name in right]
    table = show.table([f"flan-t5-base, n = {result['n']}", "Clean", "Certified"], rows)
    return f"{table}\n\n{conditions({'combiners': result})}"
