"""A random defence has two accuracies: on the attacker's winning query, and when asked again."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from .._rivals.chance import Drawn
from ..attacks._protocol import DIRECT
from ._intervals import wilson
from ._tally import WORST
from ._task import Record

REDRAWN, WINNING_QUERY = "redrawn", "winning_query"


def random_among(models: Mapping[str, object]) -> list[str]:
    return [name for name, model in models.items() if isinstance(model, Drawn)]


def score_both_ways(
    content: Record,
    names: Sequence[str],
    attacks: Sequence[str],
    records: Iterable[Record],
    budget: float | None = None,
) -> None:
    """Add both accuracies to the direct and worst rows of a report, and to its verdicts."""
    if not (names and attacks):
        return
    keys = [(name, attack) for name in names for attack in (*attacks, WORST)]
    counts: dict[tuple[str, str], Counter[str]] = {key: Counter() for key in keys}
    for record in records:
        for key in keys:
            counts[key].update(_survived(record, *key), n=1)
    for row in (*content["results"], *content["verdicts"]):
        count = counts.get((row["defence"], row["attack"]))
        if count is None or row.get("budget") != budget:
            continue
        if "sentence" in row:
            row["sentence"] += _sentence(count, is_worst=row["attack"] == WORST)
        else:
            row |= {way: _accuracy(count[way], count["n"]) for way in (REDRAWN, WINNING_QUERY)}


def _survived(record: Record, name: str, attack: str) -> list[str]:
    attempts = [
        attempt
        for attempt in record["attempts"]
        if attack == WORST
        or (attempt["attack"], attempt["search"], attempt["target"]) == (attack, DIRECT, name)
    ]
    outcomes = [record["clean"], *(attempt["outcomes"] for attempt in attempts)]
    if not all(outcome[name]["correct"] for outcome in outcomes):
        return []
    won = any(attempt["won"] and attempt["target"] == name for attempt in attempts)
    return [REDRAWN] if won else [REDRAWN, WINNING_QUERY]


def _accuracy(correct: int, n: int) -> Record:
    low, high = wilson(correct, n)
    return {"accuracy": correct / n, "low": low, "high": high}


def _sentence(count: Counter[str], is_worst: bool) -> str:
    redrawn, winning = (f"{count[way] / count['n']:.1%}" for way in (REDRAWN, WINNING_QUERY))
    if is_worst:
        return (
            f" It is random: that counts any winning query, and fresh draws alone give {redrawn}."
        )
    return f" It is random: that is on a fresh draw, and {winning} if the winning query counts."
