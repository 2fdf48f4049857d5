"""A report in the terminal. Users' text is never read as markup or escape codes."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from .._support.marks import mark_hidden
from .._support.printing import plain_text
from .metrics import CERTIFIED
from .quality_table import quality_rows
from .recall_table import RecallTable, recall_table
from .records import PLAIN, main_verdict

STYLES = {"helps": "green", "hurts": "red", "spoiled": "red"}
FIRST_TABLE, LATER_TABLES = 4, 3  # models side by side; more would fold every cell
LONGEST_INSTRUCTION = 300


def render(report: Mapping[str, Any]) -> Group:
    parts: list[RenderableType] = [_accuracies(report), *_more_baselines(report)]
    for row in (row for row in report["results"] if row["attack"] == CERTIFIED):
        start = plain_text(
            f"Certified for {row['defence']}, against {row['threat'] or 'nothing'}: "
        )
        parts.append(start + with_interval(row, "accuracy"))
    if recall := recall_table(report):
        parts.append(_recall(recall))
    if report["settings"]["attacks"]:
        parts.append(_efforts(report))
    if report.get("instructions", [])[1:]:
        parts.append(_instructions(report))
    if checks := report.get("checks"):
        outcomes = [check["passed"] for check in checks if check["tried"]]
        tried, failed = len(outcomes), outcomes.count(False)
        parts.append(plain_text(f"Masking checks: {failed} failed, of {tried} that had survivors."))
    latencies = ", ".join(f"{name} {ms:.1f}" for name, ms in report["latency_ms"].items())
    each = "pass over the graph" if report["settings"].get("task") == "graphs" else "example"
    if report.get("quality"):
        parts.append(_quality(report))
    if latencies:
        parts += [plain_text(f"Milliseconds per {each}: {latencies}."), ""]
    main = main_verdict(report)
    others = [v for v in report["verdicts"] if v is not main]
    if _has_budgets(report):  # a sentence for every row of so long a table would bury the rest
        others = [v for v in others if v["attacker"] in ("worst", "clean")]
    parts += [plain_text(v["sentence"], STYLES.get(v["verdict"], "")) for v in reversed(others)]
    parts += [plain_text(f"Warning: {warning}", "yellow") for warning in report["warnings"]]
    parts += ["", plain_text(report["headline"], f"bold {STYLES.get(main.get('verdict', ''), '')}")]
    return Group(*parts)


def _has_budgets(report: Mapping[str, Any]) -> bool:
    return any("budget" in row for row in report["results"])


def new_table(title: str, *columns: str) -> Table:
    table = Table(
        title=plain_text(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for index, column in enumerate(columns):
        table.add_column(plain_text(column), justify="right" if index else "left", overflow="fold")
    return table


def _row_name(report: Mapping[str, Any], row: Mapping[str, Any], direct: str = " direct") -> str:
    attacks = {attack["name"]: attack for attack in report["settings"]["attacks"]}
    name, _, kind = row["attack"].partition("/")
    if name in attacks:
        name += "*" * bool(attacks[name]["substitutes"]) + (f" {kind}" if kind else direct)
    return f"{name} at {row['budget_label']}" if "budget" in row else name


def _key(row: Mapping[str, Any]) -> tuple[float, str]:
    return row.get("budget", 0), row["attack"]


def _accuracies(report: Mapping[str, Any]) -> Table:
    defences = report["settings"]["defences"]
    measure = "Rule kept" if report["settings"].get("task") == "rules" else "Accuracy"
    title = f"{measure} in %, with 95% intervals, n = {report['results'][0]['n']:,}"
    gains = {_key(v): v for v in report["verdicts"] if v["defence"] == defences[1]}
    table = new_table(title, "", *defences[:2], *["gain"] * bool(gains), *defences[2:FIRST_TABLE])
    for plain in (row for row in report["results"] if row["defence"] == PLAIN):
        key, style = _key(plain), "bold" * (plain["attack"] == "worst")
        cells = [with_interval(row, "accuracy") for row in report["results"] if _key(row) == key]
        if gains:
            cells[2:] = [with_interval(gains[key], "gain", "+"), *cells[2:FIRST_TABLE]]
        table.add_row(plain_text(_row_name(report, plain)), *cells, style=style)
    if any(attack["substitutes"] for attack in report["settings"]["attacks"]):
        table.caption, table.caption_justify = "* with substitutes: see the warnings", "left"
    return table


def _more_baselines(report: Mapping[str, Any]) -> Iterator[Table]:
    defences, results = report["settings"]["defences"], report["results"]
    for start in range(FIRST_TABLE, len(defences), LATER_TABLES):
        names = defences[start : start + LATER_TABLES]
        table = new_table("More baselines", "", *names)
        for plain in (row for row in results if row["defence"] == PLAIN):
            rows = (r for r in results if _key(r) == _key(plain) and r["defence"] in names)
            cells = (with_interval(row, "accuracy") for row in rows)
            style = "bold" * (plain["attack"] == "worst")
            table.add_row(plain_text(_row_name(report, plain)), *cells, style=style)
        yield table


def _recall(recall: RecallTable) -> Table:
    table = new_table("Recall by class in %, with 95% intervals", "", "n", "model", *recall.columns)
    label = None
    for row in recall.rows:
        first, label = row[0]["label"] != label, row[0]["label"]
        about = (mark_hidden(label), f"{row[0]['n']:,}") if first else ("", "")
        cells = (with_interval(figure, "recall") for figure in row)
        table.add_row(*map(plain_text, (*about, row[0]["defence"])), *cells)
    if recall.shown < recall.classes:
        table.caption = f"The {recall.shown} weakest of {recall.classes:,} classes"
        table.caption_justify = "left"
    return table


def _quality(report: Mapping[str, Any]) -> Table:
    defences = report["settings"]["defences"]
    table = new_table("Quality with no attack, with 95% intervals", "", "n", *defences)
    for title, n, cells in quality_rows(report["quality"], defences):
        texts = (Text(value).append(f" {interval}", style="dim") for value, interval in cells)
        table.add_row(title, f"{n:,}", *texts)
    return table


def _instructions(report: Mapping[str, Any]) -> Table:
    defences = report["settings"]["defences"]
    table = new_table("Accuracy in % when every row gets one instruction", "", "against", *defences)
    distinct = {(each["target"], each["instruction"]): each for each in report["instructions"]}
    for found in distinct.values():
        cells = (f"{100 * found['accuracies'][name]['accuracy']:.1f}" for name in defences)
        marked = mark_hidden(found["instruction"], report["instructions"][0]["instruction"])
        text = textwrap.shorten(marked, LONGEST_INSTRUCTION)
        table.add_row(plain_text(text), plain_text(found["target"] or "(as given)"), *cells)
    return table


def with_interval(row: Mapping[str, Any], figure: str, sign: str = "") -> Text:
    low, high = (f"{100 * row[end]:{sign}.0f}" for end in ("low", "high"))
    text = Text(f"{100 * row[figure]:{sign}.1f}", style=STYLES.get(row.get("verdict", ""), ""))
    return text.append(f" [{low}, {high}]", style="dim")


def _efforts(report: Mapping[str, Any]) -> Table:
    # An attack with a budget spends all of it, so the size of its changes says nothing.
    sized = not _has_budgets(report) and report["budget_curves"]
    unit = [report["budget_curves"][0]["unit"]] if sized else []
    table = new_table("The direct attacks", "", "model", "success, %", "queries", *unit)
    for row in sorted(report["results"], key=_key):
        if "queries" in row:
            rate = row["success_rate"] and 100 * row["success_rate"]
            figures = (rate, row["queries"], row["changed"])[: 2 + len(unit)]
            cells = ("-" if x is None else f"{x:.1f}" for x in figures)
            name = _row_name(report, row, direct="")
            table.add_row(plain_text(name), plain_text(row["defence"]), *cells)
    return table
