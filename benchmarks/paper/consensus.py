"""Consensus: what it proves against inserted words and patches, and what it costs."""

from functools import partial

import proattention as pa
from proattention.attacks.text import Limits

from . import show
from .comparison import MCP, PLAIN, accuracy_of, compare, conditions, gain_of, marks_of
from .frame import Cell
from .patch_models import SOURCE, measure_hiding, photos_of, small_vit
from .repair import measure_slowdown, weights_of
from .tasks import rows_of
from .text_models import PAPERS_MCP

TASK, SPAN, PATCH, DEFENDED = "ag-news", 3, 32, "consensus"
TITLES = {PLAIN: "Plain", MCP: "ProAttention, the paper's MCP", DEFENDED: "Consensus"}
# The windows, the rows and the queries of each search. None means no attack.
NEWS = {
    "ag-news-6-windows": (6, 200, None), "ag-news-9-windows": (9, 200, None),
    "ag-news-insert-first-rows": (9, 15, 150), "ag-news-insert": (9, 200, 300),
}  # fmt: skip
TIMED = {"ag-news-6-windows-time": 6, "ag-news-9-windows-time": 9}
PHOTOS = {"vit-9-windows": 3, "vit-36-windows": 6}


def with_certified(job, result, name=DEFENDED):
    records = pa.Report.load(job.folder / "run").examples()
    result["right"][name]["certified"] = show.marks(r["certified"]["robust"] for r in records)
    return result


def measure_news(job, windows, count, queries):
    rows = rows_of(job, TASK).test[: job.pick(2, count, 1000)]
    defence = pa.Consensus(span=job.pick(1, SPAN, SPAN), windows=windows)  # tiny rows are short
    limits = Limits(max_words_inserted=defence.span, max_queries=job.pick(12, queries, None))
    attack, weights = "insert" if queries else "none", weights_of(job, TASK)
    found = compare(job, weights, rows, attack, {MCP: PAPERS_MCP}, limits, 0, (DEFENDED, defence))
    return with_certified(job, found)


def measure_time(job, windows):
    return measure_slowdown(job, TASK, pa.Consensus(span=SPAN, windows=windows), 128)


def measure_photos(job, windows, attack):
    defence = pa.Consensus(patch=PATCH, windows=job.pick(2, windows, windows))
    effort = {"patch_size": PATCH, "attack_steps": job.pick(1, 10, 100)} if attack else {}
    report = pa.evaluate(
        str(small_vit(job)), photos_of(job)[0], attack or "none", defence=defence,
        baselines={MCP: PAPERS_MCP}, out=job.folder / "run", device=job.device, **effort,
    )  # fmt: skip
    records, names = list(report.examples()), {PLAIN: PLAIN, "robust": DEFENDED, MCP: MCP}
    latency = report.to_dict()["latency_ms"]
    result = {
        "n": len(records),
        "setup": {"weights": SOURCE, "products": "float32"},
        "right": {names[n]: marks_of(records, n, [attack] * bool(attack)) for n in names},
        "latency_ms": {names[name]: ms for name, ms in latency.items()},
    }
    return with_certified(job, result)


def cells(size):
    return [
        *(Cell(name, partial(measure_time, windows=windows)) for name, windows in TIMED.items()),
        *(
            Cell(name, partial(measure_news, windows=windows, count=count, queries=queries))
            for name, (windows, count, queries) in NEWS.items()
        ),
        Cell("vit-grey-or-drop", measure_hiding),
        *(
            Cell(name + suffix, partial(measure_photos, windows=windows, attack=attack))
            for suffix, attack in (("", None), ("-attacked", "attention-patch"))
            for name, windows in PHOTOS.items()
        ),
    ]


def render(results):
    return {"consensus-text": _text(results), "consensus-images": _images(results)}


def _table(title, result):
    right, columns = result["right"], {"clean": "Clean", "certified": "Certified"}
    columns |= {"worst": "Worst case"} if "worst" in right[PLAIN] else {}
    rows = [
        [
            shown,
            *(accuracy_of(right, name, measure) or "" for measure in columns),
            gain_of(right, name, "clean"),
        ]
        for name, shown in TITLES.items()
    ]
    return show.table([f"{title}, n = {result['n']}", *columns.values(), "Clean gain"], rows)


def _notes(results, prefix):
    own = {name: each for name, each in results.items() if name.startswith(prefix)}
    names = [cell.name for cell in cells("quick") if cell.name.startswith(prefix)]
    missing = ", ".join(f"`{name}`" for name in names if name not in own)
    return f"Not measured: {missing}.\n" * bool(missing) + conditions(own)


def _text(results):
    parts = []
    for name, (windows, _, queries) in NEWS.items():
        attack = f", under `insert` with {queries} queries a search" if queries else ""
        parts += [_table(f"`windows={windows}`{attack}", results[name])] if name in results else []
    times = [
        [f"`windows={windows}`", *(f"{ratio:.1f}x" for ratio in results[name]["ratios"].values())]
        for name, windows in TIMED.items()
        if name in results
    ]
    parts.append(
        show.table(["A float32 pipeline's time over plain", "One text", "32 texts"], times)
    )
    return "\n\n".join([*parts, _notes(results, "ag-news")])


def _images(results):
    parts = []
    for name, windows in PHOTOS.items():
        if result := results.get(f"{name}-attacked") or results.get(name):
            times = result["latency_ms"][DEFENDED] / result["latency_ms"][PLAIN]
            parts.append(_table(f"`windows={windows}`, {times:.0f} times the time", result))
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
    return "\n\n".join([*parts, _notes(results, "vit")])
