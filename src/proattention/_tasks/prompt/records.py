"""From the searches' records to the examples' records."""

from collections.abc import Iterable, Iterator

from ..._reports.intervals import wilson
from ..._reports.records import Attempt, ExampleRecord, Outcome, example_record, outcome
from ..._runs.task import Case
from ..._support.files import Record
from .instruction import fill, message
from .search import PromptExecutor

ON_THE_WAY = "smaller"  # the kind of search of an instruction that a search went on to beat


def prompt_records(executor: PromptExecutor, units: Iterable[Record]) -> Iterator[ExampleRecord]:
    """Each reported row as a classifier's would be, with the whole message as its text."""
    given, *searches = units
    for row in executor.reported:
        clean = _outcomes(executor, row, given["found"][0])
        attempts = [
            _attempt(executor, row, unit, each) for unit in searches for each in unit["found"]
        ]
        text, label = message(executor.instruction, row.input), executor.labels[row.label]
        yield example_record(row.position, row.row, [text], label, clean, attempts or None)


def _outcomes(executor: PromptExecutor, row: Case, found: Record) -> dict[str, Outcome]:
    return {
        name: outcome(guesses[row.position], row.label, executor.labels)
        for name, guesses in found["predictions"].items()
    }


def _attempt(executor: PromptExecutor, row: Case, unit: Record, found: Record) -> Attempt:
    outcomes, is_last = _outcomes(executor, row, found), found is unit["found"][-1]
    sides = {"before": executor.instruction, "after": found["instruction"]}
    edits = [
        edit | {s: [len(fill(text[:at], row.input)) for at in edit[s]] for s, text in sides.items()}
        for edit in found["edits"]
    ]
    attack = next(each for each in executor.attacks if each.name == unit["attack"])
    return {
        "attack": unit["attack"],
        "search": unit["search"] if is_last else ON_THE_WAY,
        "target": unit["target"],
        "substitute": bool(attack.substitutes),
        "queries": unit["queries"] * is_last,
        "rejected": unit["rejected"] * (is_last and row.position == 0),  # so it is counted once
        "won": not outcomes[unit["target"]]["correct"],
        "input": [message(found["instruction"], row.input)],
        "changed": found["changed"],
        "edits": edits,
        "outcomes": outcomes,
    }


def instructions_found(executor: PromptExecutor, units: Iterable[Record]) -> Iterator[Record]:
    """Each search's last instruction, and each model's accuracy when every row gets that one."""
    labels = [row.label for row in executor.reported]
    for unit in units:
        found, accuracies = unit["found"][-1], {}
        for name, guesses in found["predictions"].items():
            right = sum(guess == label for guess, label in zip(guesses, labels, strict=True))
            low, high = wilson(right, len(labels))
            accuracies[name] = {"accuracy": right / len(labels), "low": low, "high": high}
        origin = {key: unit.get(key) for key in ("attack", "search", "target")}
        text = {"instruction": found["instruction"], "changed": found["changed"]}
        yield origin | text | {"accuracies": accuracies}
