"""The vision rivals on CIFAR-10. Each is the same backbone, fine-tuned on the same schedule."""

import proattention as pa
from proattention._rivals import ATTENTIONS, TOKEN_POOLING
from proattention._support.pretrained import load_image_processor

from . import show
from .comparison import FIGURES, MCP, PLAIN, figures_of, marks_of, papers_figures, titled
from .frame import Cell
from .text_models import PAPERS_MCP, trained
from .vision_models import backbone, images_of

BUDGET, STEPS = "1/255", 7
METHODS = {
    PLAIN: {},
    TOKEN_POOLING: {"attention": TOKEN_POOLING},
    **{name: {"attention": name} for name in ATTENTIONS},
    "pgd": {"method": "pgd", "attack_steps": 2, "epsilon": BUDGET},
}
TITLES = {
    PLAIN: "Plain", MCP: "+ MCP", TOKEN_POOLING: "Token pooling and diversification",
    **{name: f"`{name}`, fine-tuned" for name in ATTENTIONS},
    "pgd": "PGD training", "pgd-then-mcp": "PGD training, then + MCP",
}  # fmt: skip
PAPER = papers_figures("vit", "vit", BUDGET)


def measure(job):
    train, test = images_of(job)
    title, source = backbone(job, train)
    weights = {
        name: trained(
            job, f"cifar10-{name}", source, train, {"model": title}, seed=0,
            epochs=job.pick(1, 2, 10), learning_rate=1e-5, batch_size=16, **options,
        )
        for name, options in METHODS.items()
    }  # fmt: skip
    folders = {name: str(each.source) for name, each in weights.items()}
    stacked = (
        pa.robustify(pa.load(folders["pgd"]), PAPERS_MCP),
        load_image_processor(folders["pgd"]),
    )
    model, baselines = folders.pop(PLAIN), folders | {"pgd-then-mcp": stacked}
    report = pa.evaluate(
        model, test, "pgd", penalty=PAPERS_MCP, baselines=baselines, epsilon=BUDGET,
        attack_steps=STEPS, out=job.folder / "run", device=job.device,
    )  # fmt: skip
    names = dict(zip(report.settings["defences"], [PLAIN, MCP, *baselines], strict=True))
    records = list(report.examples())
    return {
        "n": len(records),
        "setup": {"weights": weights[PLAIN].about, "products": "float32"},
        "right": {names[name]: marks_of(records, name, ["pgd"]) for name in names},
    }


def cells(size):
    return [Cell("cifar10", measure)]


def render(results):
    right, n = results["cifar10"]["right"], results["cifar10"]["n"]
    rows = [[titled(TITLES[name], PAPER.get(name)), *figures_of(right, name)] for name in TITLES]
    return {"vision-rivals": show.table([f"n = {n}", *FIGURES], rows)}
