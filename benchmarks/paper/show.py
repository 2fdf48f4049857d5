"""Figures as Markdown."""

from proattention._reports.intervals import paired, wilson
from proattention._reports.markdown import markdown_table
from proattention._reports.markdown import percent as percent
from proattention._reports.markdown import points as points

ATTACKERS = {"clean": "", "transfer": ", transfer", "direct": ", direct", "worst": ", worst case"}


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


def table(header, rows):
    """No cell is left empty: a row that was not measured is left out, and the page says so."""
    for line in (header, *rows):
        if len(line) != len(header) or any(cell in (None, "") for cell in line):
            raise ValueError(f"a cell is missing in {line}")
    return markdown_table(header, rows)
