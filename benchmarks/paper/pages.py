"""The stored results in their places in the docs."""

import re
from pathlib import Path

from proattention._support.errors import InputError

from . import frame, reproduced, show

DOCS = Path(__file__).parents[2] / "docs" / "results"
BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def blocks():
    stored = {table: frame.stored(table) for table in frame.TABLES}
    found = reproduced.render() | {"conditions": _conditions(stored)}
    for table, results in stored.items():
        found |= frame.table_named(table).render(results)
    return found


def _conditions(stored):
    def distinct(values):
        return "; ".join(sorted(set(values)))

    rows = [
        [
            f"`{table}`",
            max(1, round(sum(each["cpu_seconds"] for each in results.values()) / 60)),
            distinct(each["hardware"] for each in results.values()),
            distinct(_products(each["setup"]) for each in results.values()),
        ]
        for table, results in stored.items()
    ]
    return show.table(["TABLE", "CPU minutes", "Hardware", "Matrix products"], rows)


def _products(setup):
    return setup.get("products") or setup.get("dtype") or "not recorded"


def texts():
    """The text that each file should have. A block named NAME.svg is a figure."""
    given = blocks()
    found = {DOCS / "figures" / name: text for name, text in given.items() if "." in name}
    unplaced = {name for name in given if "." not in name}

    def fill(place):
        unplaced.discard(place[2])
        return f"{place[1]}\n{given[place[2]]}\n\n{place[3]}"

    for page in sorted(DOCS.glob("*.md")):
        found[page] = BLOCK.sub(fill, page.read_text(encoding="utf-8"))
    if unplaced:
        raise InputError(f"no page in {DOCS} has a place for: {', '.join(sorted(unplaced))}")
    return found
