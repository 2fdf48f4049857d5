"""Repair: its gain under each attack, its cost on clean rows and in time, and its rivals."""

import time
from functools import partial
from typing import NamedTuple

import proattention as pa
from proattention.attacks.text import Limits
from proattention.defences._stack import put_on

from ..tuning.setups import LIMITS
from . import rivals, show
from .comparison import PLAIN, accuracy_of, compare, with_gain
from .frame import Cell
from .tasks import rows_of
from .text_models import (
    MINILM,
    PAPERS_MCP,
    entailment_model,
    fine_tuned,
    opened,
    tiny_model,
    trained,
)

DEFAULT, SYNONYMS, WITHHELD = "repair", "repair-synonyms", "repair-without-wordnet"
SETTINGS = {
    DEFAULT: pa.Repair(),
    SYNONYMS: pa.Repair(synonym=0.5),
    WITHHELD: pa.Repair(synonym=0.5, thesauri=["neighbours"]),
}
MODELS = {
    "sst2": "DistilBERT on SST-2", "ag-news": "MiniLM-L6 on AG News",
    "sms-spam": "MiniLM-L6 on SMS spam", "mnli": "NLI MiniLM, a RoBERTa, on MNLI",
}  # fmt: skip
TITLES = ("`Repair()`", "`Repair(synonym=0.5)`")
ATTACKED = ("sst2", "ag-news")


class Attack(NamedTuple):
    title: str
    settings: tuple[str, ...] = (SYNONYMS, DEFAULT)
    limits: Limits | None = None


ATTACKS = {
    "abuse": Attack("`abuse`"),
    "deepwordbug": Attack("`deepwordbug`"),
    "any-typo": Attack("`any-typo`, 15% of the words"),
    "textfooler": Attack("`textfooler`, 8 neighbours a word", (SYNONYMS,)),
    "pwws": Attack("`pwws`", (SYNONYMS, WITHHELD)),
    "bert-attack": Attack("`bert-attack`, 200 queries", (SYNONYMS,), Limits(max_queries=200)),
    "charmer": Attack("`charmer`, 300 queries", (SYNONYMS,), Limits(max_queries=300)),
}
COSTLY = ("sst2-bert-attack", "ag-news-bert-attack")
RIVALS = {
    PLAIN: "Plain", "corrector": "A spelling corrector, `Repair(soft=False)`",
    "mcp": "ProAttention, the paper's MCP", DEFAULT: "Repair", "repair-mcp": "Repair and MCP",
    "hotflip": "`hotflip` training", "hotflip-repair": "`hotflip` training and Repair",
}  # fmt: skip


def weights_of(job, task):
    if task == "mnli":
        return entailment_model(job)
    if task == "sms-spam":
        source = tiny_model(job, "bert") if job.size == "tiny" else MINILM
        rows, about = rows_of(job, task).tune[:2000], {"model": "MiniLM-L6", "source": MINILM}
        schedule = {"new_head": True, "learning_rate": 1e-4, "seed": 0, "epochs": 1}
        return trained(job, "sms-spam-minilm-l6", source, rows, about, **schedule)
    return fine_tuned(job, "minilm-l6", task, most_rows=job.pick(8, 6000, 120_000))


def compared(job, task, rows, attack, settings, limits=None):
    first, *others = ((name, SETTINGS[name]) for name in settings)
    return compare(job, weights_of(job, task), rows, attack, dict(others), limits, defence=first)


def measure_attack(job, task, attack):
    _, settings, limits = ATTACKS[attack]
    quick = 60 if f"{task}-{attack}" in COSTLY else 200
    rows = rows_of(job, task).test[: job.pick(2, quick, 1000)]
    return compared(job, task, rows, attack, settings, limits)


def measure_clean(job, task):
    rows = rows_of(job, task)
    scored = rows.test + rows.tune * (task == "sst2")  # which has only 872 rows with labels
    return compared(job, task, scored, "none", (DEFAULT, SYNONYMS))


def measure_rivals(job, attack):
    def hotflip(*stack):
        model, tokenizer = opened(job, rivals.trained_further(job, 0, "hotflip"))
        return put_on(model, stack), tokenizer

    baselines = {
        "corrector": pa.Repair(soft=False), "mcp": PAPERS_MCP,
        "repair-mcp": [pa.Repair(), PAPERS_MCP], "hotflip": hotflip(),
        "hotflip-repair": hotflip(pa.Repair()),
    }  # fmt: skip
    rows = rows_of(job, rivals.TASK).test[: job.pick(2, 60, 1000)]
    control, defence = rivals.trained_further(job, 0, PLAIN), (DEFAULT, pa.Repair())
    return compare(job, control, rows, attack, baselines, LIMITS, defence=defence)


def time_ratios(pipelines, texts):
    """Each one's time over plain, by batch size. They take turns, and see no text twice."""
    ratios, half = {}, len(texts) // 2
    for size, own in ((1, texts[:half]), (32, texts[half:])):
        seconds = dict.fromkeys(pipelines, 0.0)
        for at in range(0, len(own), size):
            for name, classify in pipelines.items():
                start = time.process_time()
                classify(own[at : at + size], batch_size=size)
                seconds[name] += time.process_time() - start
        plain = seconds.pop(PLAIN)
        ratios[size] = {name: each / plain for name, each in seconds.items()}
    return ratios


def measure_slowdown(job, task, defence, count):
    """A stock pipeline's time with one defence, over its time without."""
    from transformers import pipeline

    source, found = str(weights_of(job, task).source), {}
    texts = [text for text, _ in rows_of(job, task).test[: job.pick(4, count, 512)]]
    for name, stack in ((PLAIN, "none"), (defence.name, defence)):
        found[name] = pipeline("text-classification", source, device=job.device)
        pa.robustify(found[name], defence=stack)("The model is warm after it has read this text.")
    ratios = {size: each[defence.name] for size, each in time_ratios(found, texts).items()}
    return {"n": len(texts), "setup": {"products": "float32"}, "ratios": ratios}


def measure_time(job, task):
    from transformers import pipeline

    source = str(weights_of(job, task).source)
    texts = [text for text, _ in rows_of(job, task).test[: job.pick(4, 300, 300)]]
    found, first_call = {}, {}
    for name in (PLAIN, DEFAULT, SYNONYMS):
        found[name] = pipeline("text-classification", source, device=job.device)
        found[name]("The model is warm.")
        start = time.perf_counter()
        pa.robustify(found[name], defence=SETTINGS.get(name, "none"))(texts[0])
        first_call[name] = time.perf_counter() - start
    ratios = time_ratios(found, texts[1:])
    setup = {"products": "float32"}
    return {"n": len(texts), "setup": setup, "ratios": ratios, "first_call": first_call}


def cells(size):
    return [
        *(Cell(f"time-{task}", partial(measure_time, task=task)) for task in ATTACKED),
        *(Cell(f"clean-{task}", partial(measure_clean, task=task)) for task in MODELS),
        *(
            Cell(f"{task}-{attack}", partial(measure_attack, task=task, attack=attack))
            for attack in ATTACKS
            for task in ATTACKED
        ),
        *(
            Cell(f"rivals-{attack}", partial(measure_rivals, attack=attack))
            for attack in ("deepwordbug", "any-typo")
        ),
    ]


def render(results):
    return {
        "repair-attacks": _attacks(results),
        "repair-synonyms": _synonyms(results),
        "repair-cost": _cost(results),
        "repair-rivals": _rivals(results),
    }


def _attacks(results):
    parts = []
    for task in ATTACKED:
        own = {attack: results[f"{task}-{attack}"] for attack in ATTACKS}
        rows = [_attack_row("no attack", own["abuse"], "clean")]
        for attack, result in own.items():
            title, settings, _ = ATTACKS[attack]
            if DEFAULT in settings:
                rows.append(_attack_row(title, result, "worst"))
        parts.append(show.table([MODELS[task], "n", "Plain", *TITLES], rows))
    return "\n\n".join(parts)


def _synonyms(results):
    """The default has no synonyms, so it was not run under these attacks."""
    rows = [
        _attack_row(
            f"{MODELS[task]}, {title}" + ", with WordNet withheld from Repair" * (name == WITHHELD),
            results[f"{task}-{attack}"], "worst", [name],
        )
        for task in ATTACKED
        for attack, (title, settings, _) in ATTACKS.items()
        for name in settings * (DEFAULT not in settings)
    ]  # fmt: skip
    return show.table(["Attack", "n", "Plain", TITLES[1]], rows)


def _attack_row(title, result, measure, settings=(DEFAULT, SYNONYMS)):
    cells = (with_gain(result["right"], name, measure) for name in (PLAIN, *settings))
    return [title, result["n"], *cells]


def _cost(results):
    clean = {task: results[name] for task in MODELS if (name := f"clean-{task}") in results}
    timed = {task: results[name] for task in ATTACKED if (name := f"time-{task}") in results}
    accuracies = [_attack_row(MODELS[task], each, "clean") for task, each in clean.items()]
    times = [
        [f"{MODELS[task]}, batches of {size}", *(f"{ratio:.2f}x" for ratio in ratios.values())]
        for task, each in timed.items()
        for size, ratios in each["ratios"].items()
    ]
    waits = [each["first_call"][DEFAULT] - each["first_call"][PLAIN] for each in timed.values()]
    note = (
        "Each time is one pass of a float32 pipeline over 150 texts that it had not seen. "
        f"`robustify` and the first call took up to {max(waits, default=0):.1f} seconds more."
    )
    return "\n\n".join([
        show.table(["Clean accuracy", "n", "Plain", *TITLES], accuracies),
        show.table(["Time over plain", *TITLES], times),
        note,
    ])  # fmt: skip


def _rivals(results):
    own = {name.removeprefix("rivals-"): x for name, x in results.items() if "rivals-" in name}
    rights = [result["right"] for result in own.values()]
    rows = [
        [
            title,
            accuracy_of(rights[0], name, "clean"),
            *(with_gain(x, name, "worst") for x in rights),
        ]
        for name, title in RIVALS.items()
    ]
    header = [f"n = {len(rights[0][PLAIN]['clean'])}", "No attack", *(f"`{x}`" for x in own)]
    return show.table(header, rows)
