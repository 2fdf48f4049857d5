"""Figures with their intervals, and tables of them, as Markdown."""

from collections.abc import Iterable, Sequence


def percent(value: float, low: float, high: float) -> str:
    return f"{100 * value:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def points(value: float, low: float, high: float) -> str:
    return f"{100 * value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    first, *rest = (f"| {' | '.join(map(str, line))} |" for line in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
