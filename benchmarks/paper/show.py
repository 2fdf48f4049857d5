"""Figures as Markdown."""

from proattention._reports.intervals import paired, wilson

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


def percent(value, low, high):
    return f"{100 * value:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def points(value, low, high):
    return f"{100 * value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def table(header, rows):
    """No cell is left empty: a row that was not measured is left out, and the page says so."""
    lines = [header, *rows]
    for line in lines:
        if len(line) != len(header) or any(cell in (None, "") for cell in line):
            raise ValueError(f"a cell is missing in {line}")
    first, *rest = (f"| {' | '.join(map(str, line))} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])
