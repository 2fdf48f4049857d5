"""The rival defences and trained stacks on AG News, over three seeds.

Each seed fine-tunes a base model. Every method, and the plain control, then continues it for the
same short schedule on further rows. Each seed is tested on rows of its own.
"""

from functools import partial
from typing import NamedTuple

from proattention._rivals import ATTENTIONS

from ..tuning.setups import LIMITS
from . import show
from .comparison import (
    FIGURES,
    MCP,
    PLAIN,
    accuracy_of,
    compare,
    figures_of,
    papers_figures,
    pooled,
    titled,
)
from .frame import Cell
from .tasks import rows_of
from .text_models import MIXED_ATTACK, PAPERS_MCP, fine_tuned, opened, trained, training_rows

TASK, SEEDS, SHIELDING = "ag-news", (0, 1, 2), "sample-shielding-30"
METHODS = {
    PLAIN: {},
    **{name: {"attention": name} for name in ATTENTIONS},
    **{
        name: {"method": name}
        for name in ("augment", "hotflip", "pgd", "freelb", "ta-vat", "mixada")
    },
    "augment-with-mcp": {"method": "augment", "penalty": PAPERS_MCP},
}


class Row(NamedTuple):
    title: str
    method: str = PLAIN
    mcp: bool = False
    paper: str = ""  # clean and under TextFooler, from Table 1 of arXiv 2410.23182


PAPER = papers_figures(TASK, "bert", "textfooler")
BOTH = {PLAIN: Row("Plain", paper=PAPER[PLAIN]), MCP: Row("+ MCP", mcp=True, paper=PAPER[MCP])}
UNTRAINED = {
    **{name: Row(f"`{name}`, swapped in") for name in ATTENTIONS},
    SHIELDING: Row("Sample Shielding, 30 samples"),
}
TRAINED = {
    **{f"{name}-trained": Row(f"`{name}`, fine-tuned", name) for name in ATTENTIONS},
    "pgd": Row("PGD", "pgd", paper="94.1, 36.8"),
    "freelb": Row("FreeLB", "freelb", paper="94.2, 38.0"),
    "ta-vat": Row("TA-VAT", "ta-vat", paper="94.4, 36.2"),
    "mixada": Row("MixADA", "mixada", paper="94.3, 35.6"),
    "hotflip": Row("HotFlip", "hotflip"),
    "augment": Row("Augment", "augment", paper="94.1, 42.1"),
    "augment-then-mcp": Row("Augment, then + MCP", "augment", True, "94.0, 56.8"),
    "augment-with-mcp": Row("Augment with MCP in the loop", "augment-with-mcp", True),
}
GROUPS = {"untrained": UNTRAINED, "trained": TRAINED}


def base_model(job, seed):
    backbone = job.pick("minilm-l3", "minilm-l3", "bert")
    return fine_tuned(job, backbone, TASK, seed, most_rows=job.pick(8, 4000, 20_000))


def trained_further(job, seed, method):
    base, options = base_model(job, seed), METHODS[method]
    rows = training_rows(job, TASK, seed)[base.about["rows"] :][: job.pick(8, 960, 10_000)]
    if options.get("method") in ("augment", "mixada"):
        attack_rows = job.pick(2, 160, 5000)
        options = options | {
            "attacks": "deepwordbug",
            "attack_rows": attack_rows,
            "clean_epochs": 0,
        }
    return trained(
        job, f"{base.source.name}-then-{method}", base.source, rows, {"base": base.about},
        epochs=job.pick(1, 1, 3), learning_rate=base.about["learning_rate"], seed=seed, **options,
    )  # fmt: skip


def measure(job, group, seed):
    def baseline(name, row):
        if group == "untrained":
            return name
        return opened(job, trained_further(job, seed, row.method), PAPERS_MCP if row.mcp else None)

    count = job.pick(2, 34, 333)
    rows = rows_of(job, TASK).test[seed * count : (seed + 1) * count]
    baselines = {name: baseline(name, row) for name, row in GROUPS[group].items()}
    control = trained_further(job, seed, PLAIN)
    return compare(job, control, rows, MIXED_ATTACK, baselines, LIMITS, seed)


def cells(size):
    return [
        Cell(f"{group}-seed-{seed}", partial(measure, group=group, seed=seed))
        for seed in SEEDS
        for group in GROUPS
    ]


def render(results):
    return {f"rivals-{group}": _block(group, results) for group in GROUPS}


def _block(group, results):
    seeds = [each for name, each in results.items() if name.startswith(group)]
    right = pooled(seeds)
    header = [f"n = {len(right[PLAIN]['clean'])}", *FIGURES, "Worst case by seed"]
    rows = [
        [titled(row.title, row.paper), *figures_of(right, name), _range(seeds, name)]
        for name, row in (BOTH | GROUPS[group]).items()
    ]
    notes = [
        f"{row.title}: on fresh draws alone, the worst is {accuracy_of(right, name, 'redrawn')}."
        for name, row in GROUPS[group].items()
        if right[name]["redrawn"] != right[name]["worst"]
    ]
    return "\n\n".join([show.table(header, rows), *notes])


def _range(seeds, name):
    worst = [100 * show.accuracy(result["right"][name]["worst"])[0] for result in seeds]
    return f"{min(worst):.0f} to {max(worst):.0f}"
