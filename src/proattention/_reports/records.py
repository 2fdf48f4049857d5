"""What is stored for each example, in every task. docs/reference/formats.md has the keys."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from .._support.errors import InputError
from .._support.files import Record

FORMAT = 1
RUN, RECORDS, UNITS = "run.json", "examples.jsonl", "units.jsonl"
REPORT, PAGE, SPREADSHEET = "report.json", "report.html", "examples.csv"
PLAIN, ROBUST = "plain", "robust"  # the model with no defence, and with the one under test
NO_ANSWER, NOT_A_NUMBER = -1, "(not a number)"  # the prediction, if the output is no number


class Outcome(TypedDict):
    """One model's answer to one input."""

    prediction: str
    correct: bool
    reply: NotRequired[str]


class Attempt(TypedDict, total=False):
    """An input that one search found against one model, and every model's answer to it."""

    attack: str
    search: str  # "direct", or the kind of a further search
    target: str
    won: bool  # whether it fooled that model during the search
    changed: float  # the size of the change, in the task's unit
    outcomes: dict[str, Outcome]
    queries: int
    rejected: int  # inputs that broke the limits
    substitute: bool
    input: list[str]
    edits: list[Record]
    gradient: str
    budget: float
    budget_label: str
    detail: str
    pictures: Record
    no_proposal: int  # rounds in which an attacking model wrote no prompt


class WorstCase(TypedDict):
    correct: bool
    changed: NotRequired[float | None]  # the smallest change that fooled the model
    prediction: NotRequired[str]  # for a node, on the one worst graph


class ExampleRecord(TypedDict):
    index: int  # among the examples of this run
    row: int  # in the user's data
    input: Any
    label: str
    clean: dict[str, Outcome]
    attempts: list[Attempt]
    further_attempts: NotRequired[list[Attempt]]  # made once every model had fallen
    worst: NotRequired[dict[str, WorstCase]]  # only if there are attacks
    certified: NotRequired[dict[str, str | None]]  # the threat that a right answer is proof against
    checks: NotRequired[dict[str, dict[str, bool]]]
    picture: NotRequired[str]


def example_record(
    index: int, row: int, input: Any, label: str, clean: dict[str, Outcome],
    attempts: list[Attempt] | None = None,
) -> ExampleRecord:  # fmt: skip
    """`attempts` is None in a run without attacks."""
    record = ExampleRecord(
        index=index, row=row, input=input, label=label, clean=clean, attempts=attempts or []
    )
    if attempts is not None:
        record["worst"] = {name: worst_case(name, clean, attempts) for name in clean}
    return record


def outcome(guess: int, label: int, labels: Sequence[str]) -> Outcome:
    # A graph's model may have more outputs than the data has classes.
    shown = labels[guess] if 0 <= guess < len(labels) else str(guess)
    return {"prediction": NOT_A_NUMBER if guess == NO_ANSWER else shown, "correct": guess == label}


def fooled(attempt: Attempt, name: str) -> bool:
    """A model that answers differently when asked again was still fooled once."""
    wrong = not attempt["outcomes"][name]["correct"]
    return wrong or (attempt["won"] and attempt["target"] == name)


def worst_case(name: str, clean: Mapping[str, Outcome], attempts: Sequence[Attempt]) -> WorstCase:
    sizes = [a["changed"] for a in attempts if fooled(a, name)] if clean[name]["correct"] else [0]
    return {"correct": not sizes, "changed": min(sizes, default=None)}


def attempts_of(record: ExampleRecord, attack: str) -> list[Attempt]:
    """All that one attack found, against any model."""
    every = (*record["attempts"], *record.get("further_attempts", ()))
    return [attempt for attempt in every if attempt["attack"] == attack]


def survives(record: ExampleRecord, name: str, attack: str) -> bool:
    """Whether a model is right in one attack's own worst case."""
    return worst_case(name, record["clean"], attempts_of(record, attack))["correct"]


def read_records(folder: Path, name: str = RECORDS) -> Iterator[Any]:
    try:
        with (folder / name).open("rb") as lines:
            yield from map(json.loads, lines)
    except (FileNotFoundError, RecursionError, ValueError) as error:
        raise InputError(
            f"{folder / name} is missing or damaged. The command that wrote it restores it."
        ) from error


def main_verdict(report: Mapping[str, Any]) -> Record:
    """The one that a report's headline gives. A run with no defence has none."""
    return next((each for each in report["verdicts"] if each["defence"] == ROBUST), {})
