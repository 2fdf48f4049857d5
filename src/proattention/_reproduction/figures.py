"""The figures of finished runs, beside the paper's, as one table for each model."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._reports.markdown import markdown_table, percent, points
from .._reports.metrics import CLEAN, WORST
from .._reports.records import PLAIN, ROBUST
from .._reports.summary import SPOILED
from .._reports.terms import Terms
from .._support.files import Record
from .runs import FinishedRun
from .tables import PaperTable

# The warnings that can change how every figure reads, such as labels that are in the wrong order.
REPEATED = ("remark", "not_a_number", "truncated")


class ModelTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def markdown(self) -> str:
        header, *rows = ([*map(_escaped, row)] for row in (self.header, *self.rows))
        table = markdown_table(header, rows)
        notes = "\n".join(f"- {_escaped(note)}" for note in self.notes)
        return "\n\n".join(filter(None, [f"**{_escaped(self.title)}**", table, notes]))


def _escaped(text: str) -> str:
    """A name of the user's must not become markup."""
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))


def model_tables(table: PaperTable, runs: Sequence[FinishedRun]) -> Iterator[ModelTable]:
    for model in dict.fromkeys(_model_of(run) for run in runs):
        own = [run for run in runs if _model_of(run) == model]
        models = own[0].report["settings"]["defences"]
        headings = ({PLAIN: "Plain", ROBUST: table.defended}.get(key, key) for key in models)
        # Runs on the same rows have the same clean figures, which then stand once.
        rows = dict.fromkeys(row for run in own for row in _rows(table, run, models))
        notes = dict.fromkeys(note for run in own for note in _notes(table, run))
        header = ["Attacker", "n", *headings]
        title = f"{model}. {Terms(own[0].report).measure}"
        yield ModelTable(title, header, list(map(list, rows)), list(notes))


def _model_of(run: FinishedRun) -> str:
    settings = run.report["settings"]
    return f"{settings['model']} on {settings['data']['source']}"


def _place(row: Record) -> tuple[str, str | None]:
    return row["attack"], row.get("budget_label")


def _at(rows: Sequence[Record], row: Record) -> dict[str, Record]:
    return {each["defence"]: each for each in rows if _place(each) == _place(row)}


def _rows(table: PaperTable, run: FinishedRun, models: Sequence[str]) -> Iterator[tuple[str, ...]]:
    results, verdicts = run.report["results"], run.report["verdicts"]
    for row in (row for row in results if row["defence"] == PLAIN):
        title = _title(row, [each["name"] for each in run.report["settings"]["attacks"]])
        if published := _published(table, run, row):
            title += " (the paper's {}: plain {}, defended {})".format(*published)
        accuracies, gains = _at(results, row), _at(verdicts, row)
        yield title, f"{row['n']:,}", *(_cell(accuracies[key], gains.get(key)) for key in models)


def _title(row: Record, attacks: Sequence[str]) -> str:
    if row["attack"] == CLEAN:
        return "no attack"
    name, _, attacker = row["attack"].partition("/")
    if name == WORST:
        name, attacker = " and ".join(attacks), WORST
    budget = f" at {row['budget_label']}" if "budget_label" in row else ""
    return f"{name}{budget}, {attacker.replace(WORST, 'worst case') or 'direct'}"


def _cell(result: Record, verdict: Record | None) -> str:
    accuracy = percent(result["accuracy"], result["low"], result["high"])
    if verdict is None:
        return accuracy
    gain = points(verdict["gain"], verdict["low"], verdict["high"])
    return f"{accuracy}, gain {gain}" + f", {SPOILED}" * (verdict["verdict"] == SPOILED)


def _published(table: PaperTable, run: FinishedRun, row: Record) -> tuple[str, float, float] | None:
    """The paper measures only clean accuracy and the direct attack."""
    figures, key = table.published.get(run.model_type, {}), row["attack"]
    if key in table.attacks:
        key = row.get("budget_label", key)
    return (figures["name"], figures[key][0], figures[key][1]) if key in figures else None


def _notes(table: PaperTable, run: FinishedRun) -> Iterator[str]:
    attacks = run.report["settings"]["attacks"]
    under = " and ".join(each["name"] for each in attacks) or "no attack"
    for row in run.report["verdicts"]:
        published = _published(table, run, row)
        if published and row["defence"] == ROBUST and row["attack"] != CLEAN:
            gain, low, high = published[2] - published[1], 100 * row["low"], 100 * row["high"]
            side = "above" if gain > high else "below" if gain < low else "within"
            yield (
                f"{_title(row, [])}: the paper's gain of {gain:+.1f} points lies {side} the "
                "interval measured here."
            )
    for attack in (each for each in attacks if each["substitutes"]):
        yield f"{attack['name']} is not the published attack: {'; '.join(attack['substitutes'])}."
    for each in run.report.get("caveats", ()):
        yield f"Under {under}: {each['sentence']}"
    yield from (x["sentence"] for x in run.report.get("findings", ()) if x["code"] in REPEATED)
    if run.stored_in:
        yield f"The figures under {under} were not measured now, but read from {run.stored_in}."
