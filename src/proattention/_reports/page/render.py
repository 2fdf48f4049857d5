"""Fill the page's template."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from ..._support.marks import mark_hidden
from ..names import Names
from ..quality_table import quality_rows
from ..recall_table import recall_table
from ..records import ExampleRecord, main_verdict
from ..summary import reading_of
from ..terms import Terms, attacker_of
from .charts import budget_charts, by_attack, gain_chart
from .examples import group_examples

_LONGEST_SETTING = 400


def write_page(
    report: Mapping[str, Any], records: Iterable[ExampleRecord], path: str | os.PathLike[str]
) -> None:
    """Write `report` and a bounded sample of `records`, which are read once, as they come."""
    defences = list(dict.fromkeys(result["defence"] for result in report["results"]))
    terms = Terms(report)
    columns = list(map(terms.names.column, defences))
    page = render_page(
        "page.html",
        __package__,
        report=report,
        defences=defences,
        terms=terms,
        names=terms.names,
        main=main_verdict(report),
        # The substitutes have a notice of their own.
        warnings=[each["sentence"] for each in report["findings"] if each["code"] != "substitutes"],
        gains=gain_chart(report["verdicts"]),
        accuracies=by_attack(terms.results),
        budgets=budget_charts(report.get("budget_curves", ())),
        quality=quality_rows(report.get("quality", ()), defences),
        recall=recall_table(report),
        groups=group_examples(records, columns),
        settings=list(_flatten(report["settings"] | {"defences": columns})),
    )
    Path(path).write_text(page, encoding="utf-8")


def render_page(template: str, package: str, /, **context: Any) -> str:
    """Fill a template that a package bundles. It may use the report's styles and macros."""
    loaders = [jinja2.PackageLoader(each, "bundled") for each in (package, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, points=_points, figure=_figure, marked=mark_hidden)
    environment.filters.update(reading=reading_of, attacker=attacker_of)
    try:
        page = environment.get_template(template).render({"names": Names()} | context)
    except jinja2.UndefinedError as error:  # as for any record that lacks a part
        raise LookupError(error.message) from error
    return mark_hidden(page, ends=("&lt;", "&gt;"))


def _percent(fraction: float | None) -> str:
    return "\N{EN DASH}" if fraction is None else f"{100 * fraction:.1f}"


def _points(fraction: float) -> str:
    text = f"{100 * fraction:+.1f}".replace("-", "\N{MINUS SIGN}")
    return "0.0" if text[1:] == "0.0" else text


def _figure(number: float | None) -> str:
    return "\N{EN DASH}" if number is None else f"{number:,.1f}"


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """List nested settings as (name, value), leaving out those that are not set."""
    if isinstance(value, Mapping) and not name.endswith("config"):
        for key, item in value.items():
            yield from _flatten(item, f"{name} {key}".replace("_", " ").strip())
    elif (
        isinstance(value, list)
        and value
        and all(isinstance(v, Mapping) and "name" in v for v in value)
    ):
        for item in value:
            yield from _flatten({k: v for k, v in item.items() if k != "name"}, item["name"])
    elif name.endswith(("departures", "substitutes")):  # sentences, none of which may be cut off
        yield from ((name, each) for each in value)
    elif value is not None and value != []:
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        yield name, text if len(text) <= _LONGEST_SETTING else text[:_LONGEST_SETTING] + "…"
