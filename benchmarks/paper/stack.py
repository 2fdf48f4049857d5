"""The best stack on AG News: `hotflip` training, and the defence on top of it."""

from dataclasses import replace
from functools import partial

from ..tuning.setups import LIMITS
from . import show
from .comparison import MCP, PLAIN, resources_of, with_gain
from .frame import Cell
from .other_tasks import compare_tuned
from .tasks import rows_of
from .text_models import MIXED_ATTACK, fine_tuned, opened, trained, training_rows, tuned

TASK, BEFORE = "ag-news", "before"
# The trained weights are the comparison's own, so the pool favours the model that they are to beat.
MODELS = {
    BEFORE: ("Plain", BEFORE),
    PLAIN: ("`hotflip`, over plain", BEFORE),
    MCP: ("`hotflip` and MCP, over `hotflip`", PLAIN),
}
# Each attack's title, and its rows at the quick size.
ATTACKS = {
    "clean": ("No attack", 1000),
    "textfooler": ("TextFooler", 200),
    "mixed": ("The mixed attack", 100),
    "pwws": ("PWWS, never seen", 100),
}


def models(job):
    """One fine-tuned model after further training on new rows: plain, and by `hotflip`."""
    base = fine_tuned(job, job.pick("minilm-l6", "minilm-l6", "bert"), TASK)
    rows = training_rows(job, TASK, 0)
    rows = rows[base.about["rows"] :][:12_000] or rows  # a full base has had them all
    attacks = [replace(MIXED_ATTACK, limits=LIMITS), *job.pick([], ["textfooler"], ["textfooler"])]
    hotflip = {"attacks": attacks, "resources": resources_of(job)}
    return [
        trained(
            job, f"{base.source.name}-then-{method}", base.source, rows, {"base": base.about},
            method=method, epochs=1, learning_rate=job.pick(1e-4, 2e-4, 5e-5), seed=0, **options,
        )
        for method, options in (("plain", {}), ("hotflip", hotflip))
    ]  # fmt: skip


def measure(job, attack):
    base, hardened = models(job)
    tuning = tuned(job, hardened, TASK, job.pick(None, 7, 15))
    rows = rows_of(job, TASK).test[: job.pick(2, ATTACKS[attack][1], 1000)]
    chosen, limits = {"clean": ("none", None), "mixed": (MIXED_ATTACK, LIMITS)}.get(
        attack, (attack, None)
    )
    return compare_tuned(job, hardened, tuning, rows, chosen, {BEFORE: opened(job, base)}, limits)


def cells(size):
    return [Cell(attack, partial(measure, attack=attack)) for attack in ATTACKS]


def render(results):
    rows = []
    for attack, (title, _) in ATTACKS.items():
        right, n = results[attack]["right"], results[attack]["n"]
        for measure in ("clean",) if attack == "clean" else ("direct", "worst"):
            cells = (with_gain(right, name, measure, over) for name, (_, over) in MODELS.items())
            rows.append([title + show.ATTACKERS[measure], n, *cells])
    header = ["Attacker", "n", *(title for title, _ in MODELS.values())]
    return {"stack": show.table(header, rows)}
