"""Consensus: what it proves against inserted words and patches, and what it costs."""

from functools import partial

import proattention as pa
from proattention.attacks.text import Limits

from . import show
from .comparison import MCP, PLAIN, accuracy_of, compare, marks_of, with_gain
from .frame import Cell
from .patch_models import SOURCE, measure_hiding, photos_of, small_vit
from .repair import measure_slowdown, weights_of
from .tasks import rows_of
from .text_models import PAPERS_MCP

TASK, SPAN, PATCH, DEFENDED = "ag-news", 3, 32, "consensus"
QUERIES, ATTACK, STEPS = 300, "attention-patch", 20
TITLES = {PLAIN: "Plain", MCP: "MCP", DEFENDED: "Consensus"}
# The windows, the rows and the queries of each search. None means no attack.
NEWS = {
    "ag-news-6-windows": (6, 200, None), "ag-news-9-windows": (9, 200, None),
    "ag-news-insert-first-rows": (9, 15, 150),
}  # fmt: skip
TIMED = {"ag-news-6-windows-time": 6, "ag-news-9-windows-time": 9}
PHOTOS = {"vit-9-windows": 3, "vit-36-windows": 6}


def with_certified(job, result):
    records = pa.Report.load(job.folder / "run").examples()
    result["right"][DEFENDED]["certified"] = show.marks(r["certified"]["robust"] for r in records)
    return result


def measure_news(job, windows, count, queries):
    rows = rows_of(job, TASK).test[: job.pick(2, count, 1000)]
    defence = pa.Consensus(span=job.pick(1, SPAN, SPAN), windows=windows)  # tiny rows are short
    limits = Limits(max_words_inserted=defence.span, max_queries=job.pick(12, queries, None))
    attack, weights = "insert" if queries else "none", weights_of(job, TASK)
    found = compare(job, weights, rows, attack, {MCP: PAPERS_MCP}, limits, 0, (DEFENDED, defence))
    return with_certified(job, found)


def measure_news_undefended(job):
    """Consensus has its proof. These two have only what an attack leaves of them."""
    rows = rows_of(job, TASK).test[: job.pick(2, 200, 1000)]
    limits = Limits(max_words_inserted=SPAN, max_queries=job.pick(12, QUERIES, None))
    return compare(job, weights_of(job, TASK), rows, "insert", limits=limits)


def measure_time(job, windows):
    return measure_slowdown(job, TASK, pa.Consensus(span=SPAN, windows=windows), 128)


def measure_photos(job, windows, attack):
    """With no windows, only the plain model and MCP take part."""
    defences = {MCP: PAPERS_MCP}
    if windows:
        consensus = pa.Consensus(patch=PATCH, windows=job.pick(2, windows, windows))
        defences = {DEFENDED: consensus} | defences
    (first, defence), *baselines = defences.items()
    effort = {"patch_size": PATCH, "attack_steps": job.pick(1, STEPS, 100)} if attack else {}
    report = pa.evaluate(
        str(small_vit(job)), photos_of(job)[0], attack or "none", defence=defence,
        baselines=dict(baselines), out=job.folder / "run", device=job.device, **effort,
    )  # fmt: skip
    records, names = list(report.examples()), {PLAIN: PLAIN, "robust": first}
    names |= {name: name for name, _ in baselines}
    latency = report.to_dict()["latency_ms"]
    result = {
        "n": len(records),
        "setup": {"weights": SOURCE, "products": "float32"},
        "right": {names[n]: marks_of(records, n, [attack] * bool(attack)) for n in names},
        "latency_ms": {names[name]: ms for name, ms in latency.items()},
    }
    return with_certified(job, result) if windows else result


def cells(size):
    return [
        *(Cell(name, partial(measure_time, windows=windows)) for name, windows in TIMED.items()),
        *(
            Cell(name, partial(measure_news, windows=windows, count=count, queries=queries))
            for name, (windows, count, queries) in NEWS.items()
        ),
        Cell("ag-news-undefended", measure_news_undefended),
        Cell("vit-undefended", partial(measure_photos, windows=None, attack=ATTACK)),
        Cell("vit-grey-or-drop", measure_hiding),
        *(
            Cell(name + suffix, partial(measure_photos, windows=windows, attack=attack))
            for suffix, attack in (("", None), ("-attacked", ATTACK))
            for name, windows in PHOTOS.items()
        ),
    ]


def render(results):
    return {"consensus-text": _text(results), "consensus-images": _images(results)}


def _certified(title, result):
    right = result["right"]
    clean = (with_gain(right, name, "clean") for name in TITLES)
    return [title, result["n"], *clean, f"**{accuracy_of(right, DEFENDED, 'certified')}**"]


def _certified_table(rows):
    clean = (f"{title}, no attack" for title in TITLES.values())
    return show.table(["Setting", "n", *clean, "Consensus, certified"], rows)


def _attacked(attack, result):
    right = result["right"]
    rows = [
        [TITLES[name], *(with_gain(right, name, key) for key in ("transfer", "direct", "worst"))]
        for name in TITLES
        if name in right
    ]
    return show.table([f"{attack}, n = {result['n']}", "Transfer", "Direct", "Worst case"], rows)


def _text(results):
    rows = [
        _certified(f"`windows={windows}`", results[name])
        for name, (windows, _, queries) in NEWS.items()
        if not queries
    ]
    budgets = {"ag-news-undefended": QUERIES} | {x: NEWS[x][2] for x in NEWS if NEWS[x][2]}
    attacked = (_attacked(f"`insert`, {n} queries", results[x]) for x, n in budgets.items())
    times = [
        [f"`windows={windows}`", *(f"{ratio:.1f}x" for ratio in results[name]["ratios"].values())]
        for name, windows in TIMED.items()
    ]
    timed = show.table(["A pipeline's time over plain", "One text", "32 texts"], times)
    return "\n\n".join([_certified_table(rows), *attacked, timed])


def _images(results):
    rows = []
    for name, windows in PHOTOS.items():
        times = results[name]["latency_ms"][DEFENDED] / results[name]["latency_ms"][PLAIN]
        rows.append(_certified(f"`windows={windows}`, {times:.0f} times the time", results[name]))
    parts = [_certified_table(rows)]
    cells = ("vit-undefended", *(f"{name}-attacked" for name in PHOTOS))
    parts += [_attacked(f"`{ATTACK}`, {STEPS} steps", results[x]) for x in cells if x in results]
    if hiding := results.get("vit-grey-or-drop"):
        grey, drop = (hiding["every_pair"][way] for way in ("grey", "drop"))
        parts.append(
            f"On {hiding['n']} photos that are kept apart for such choices, the share that is "
            "right under all of six central pairs of windows is "
            f"{show.percent(*show.accuracy(grey))} with grey pixels, and "
            f"{show.percent(*show.accuracy(drop))} with dropped tokens. Grey's gain is "
            f"{show.points(*show.gain(grey, drop))} points. A proof needs all 666 pairs, so these "
            "are not certified accuracies."
        )
    return "\n\n".join(parts)
