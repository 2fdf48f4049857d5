"""Figures as Markdown, and their places in the docs."""

import re
from pathlib import Path

from proattention._reports.intervals import paired, wilson
from proattention._support.errors import InputError

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
EMPTY = "·"  # a cell that has not been measured


def marks(right):
    """Which rows were right, as "1101...". That is all that pairing and pooling need."""
    return "".join("1" if each else "0" for each in right)


def accuracy(right):
    """From marks: the accuracy and its Wilson interval, as fractions."""
    return (right.count("1") / len(right), *wilson(right.count("1"), len(right)))


def gain(right, others):
    """From two models' marks on the same rows: the first one's gain and its paired interval."""
    pairs = list(zip(right, others, strict=True))
    gained, lost = pairs.count(("1", "0")), pairs.count(("0", "1"))
    return ((gained - lost) / len(pairs), *paired(gained, lost, len(pairs)))


def percent(value, low, high):
    return f"{100 * value:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def points(value, low, high):
    return f"{100 * value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def table(header, rows):
    """A cell that is None shows as unmeasured, and so do those that a short row lacks."""
    filled = [[*row, *[None] * (len(header) - len(row))] for row in rows]
    lines = [[EMPTY if cell is None else str(cell) for cell in row] for row in (header, *filled)]
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def provenance(results):
    """One sentence on the size, the hardware and the cost of these results."""
    if not results:
        return "Nothing here has been measured yet."
    sizes, machines = ({each[key] for each in results.values()} for key in ("size", "hardware"))
    minutes = round(sum(each["cpu_seconds"] for each in results.values()) / 60)
    size, time = " and ".join(sorted(sizes)), f"{minutes} CPU minute{'s' * (minutes != 1)}"
    return f"Measured at the {size} size in {time} ({'; '.join(sorted(machines))})."


def pages(blocks, docs=DOCS):
    """The text that each file in the docs should have. A block named NAME.svg is a figure."""
    texts = {docs / "figures" / name: text for name, text in blocks.items() if "." in name}
    unplaced = {name for name in blocks if "." not in name}

    def fill(found):
        unplaced.discard(found[2])
        return f"{found[1]}{blocks[found[2]]}\n{found[3]}" if found[2] in blocks else found[0]

    for page in sorted(docs.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if any(found[2] in blocks for found in BLOCK.finditer(text)):
            texts[page] = BLOCK.sub(fill, text)
    if unplaced:
        raise InputError(f"no page in {docs} has a place for: {', '.join(sorted(unplaced))}")
    return texts
