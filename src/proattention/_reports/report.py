"""The outcome of a run."""

import copy
import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._support.errors import InputError
from .._support.files import MALFORMED, Record, expanded
from .budgets import parse_budgets
from .gate import Gate
from .metrics import WORST, worst_of
from .names import Names
from .records import FORMAT, REPORT, ROBUST, read_records
from .sentences import sentence


class Report:
    """What `evaluate` found. `print(report)` shows the table, the verdict and what to do next."""

    def __init__(self, content: Record, folder: Path) -> None:
        self._content, self._folder = content, folder

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Report":
        """Read the report of a finished run from its output folder."""
        path = Path(expanded(folder)).absolute()
        try:
            content = json.loads((path / REPORT).read_bytes())
            version = content["format"]
        except (OSError, *MALFORMED) as error:
            raise InputError(f"{folder} holds no finished report: {error}") from error
        if version != FORMAT:
            raise InputError(f"{folder} is in format {version}; this release reads format {FORMAT}")
        try:
            (report := cls(content, path))._read_every_part()
        except MALFORMED as error:
            raise InputError(
                f"{path / REPORT} is damaged. The command that wrote it restores it."
            ) from error
        return report

    def _read_every_part(self) -> None:
        """So that a damaged file is refused when it is loaded, and not when a part is asked for."""
        _ = str(self), self.headline, self.findings, self._row(WORST)
        for row in self.results:
            float(_find(self.results, row["attack"], row["defence"], None)["accuracy"])
        for row in self.verdicts:
            _ = _find(self.verdicts, row["attack"], row["defence"], None)["verdict"]
        with suppress(InputError):  # the run had no attack, or no defence
            _ = self.misses(fail_under=1), self.misses(require="helps")

    @property
    def headline(self) -> str:
        """The worst-case verdict, as a sentence."""
        return self._content["headline"]

    @property
    def results(self) -> list[Record]:
        """An accuracy with its 95% interval, for each defence and attack."""
        return self._content["results"]

    @property
    def verdicts(self) -> list[Record]:
        """The paired gain over the plain model, for each defence and attacker."""
        return self._content["verdicts"]

    @property
    def warnings(self) -> list[str]:
        return self._content["warnings"]

    @property
    def findings(self) -> list[Record]:
        """The warnings for programs to read: each has a `code`, `facts` and a `sentence`."""
        uncoded = [{"code": "remark", "facts": {"text": x}, "sentence": x} for x in self.warnings]
        return self._content.get("findings", uncoded)

    @property
    def settings(self) -> Record:
        return self._content["settings"]

    def quality(self, measure: str, defence: str = ROBUST) -> float:
        """For a language model: "perplexity", "perplexity_change", "agreement", "kl", "accuracy",
        "refusal", "babble" or "tokens_per_second"."""
        if "quality" not in self._content:
            raise InputError("quality is measured for language models only")
        rows = [row | {"attack": row["measure"]} for row in self._content["quality"]]
        return _find(rows, measure, defence, None)["value"]

    def accuracy(
        self, attack: str, defence: str = ROBUST, *, budget: float | str | None = None
    ) -> float:
        """The accuracy under "clean", "worst", "certified", an attack's name, "NAME/transfer",
        or "NAME/worst" for one attack's own worst case.

        `budget` is one of the run's values of `epsilon`. By default it is the largest.
        """
        return _find(self.results, self._row(attack), defence, budget)["accuracy"]

    def verdict(
        self, attack: str, defence: str = ROBUST, *, budget: float | str | None = None
    ) -> str:
        """One of "helps", "no measurable difference" and "hurts".

        The second reads "inconclusive" in the printed report, unless its interval is narrow.
        For a language model that the defence wrecks, it is "spoiled" unless it is "hurts".
        """
        return _find(self.verdicts, self._row(attack), defence, budget)["verdict"]

    def recall(self, label: str, attack: str = WORST, defence: str = ROBUST) -> float:
        """The share of one class's texts that are right, under "clean", "worst", "NAME/worst" or
        "certified"."""
        from .._data.label_map import find_class  # the table readers are slow to import

        every = self._content.get("recall", [])
        classes = list(dict.fromkeys(row["label"] for row in every))
        if (found := find_class(str(label), classes)) is not None:
            rows = [row for row in every if row["label"] == classes[found]]
            return _find(rows, self._row(attack), defence, None)["recall"]
        labels = ", ".join(classes)
        there = f"the classes are {labels:.300}" if every else "this report gives none by class"
        raise InputError(f"no recall for {label!r}; {there}")

    def misses(self, *, fail_under: float | None = None, require: str | None = None) -> list[str]:
        """A sentence for each demand on the worst case that is not met, so none if all are.

        `fail_under` is the least accuracy, as a share. `require` is "helps", or "no-worse" to rule
        out a loss of more than 3 points. They are the command's `--fail-under` and `--require`.
        """
        missed = Gate(fail_under, require).misses(self._content)
        return [sentence(each, Names(self.settings)) for each in missed]

    def _row(self, attack: str) -> str:
        """The worst case of a run's only attack is the run's own."""
        own = [worst_of(each["name"]) for each in self.settings["attacks"]]
        return WORST if own == [attack] else attack

    def examples(self) -> Iterator[Record]:
        """Each example's record, read from disk in row order."""
        yield from read_records(self._folder)

    def to_dict(self) -> Record:
        """All that `report.json` holds."""
        return copy.deepcopy(self._content)

    def __rich__(self) -> Any:
        from .terminal import render  # rich stays out of `import proattention`

        return render(self._content)

    def __str__(self) -> str:
        from rich.console import Console

        console = Console(width=100, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    def __repr__(self) -> str:
        return f"<Report: {self.headline}>"


def _find(rows: list[Record], attack: str, defence: str, budget: float | str | None) -> Record:
    if found := [row for row in rows if (row["attack"], row["defence"]) == (attack, defence)]:
        return _at_budget(found, budget)
    attacks, defences = (
        ", ".join(dict.fromkeys(str(r[k]) for r in rows)) for k in ("attack", "defence")
    )
    there = f"there are {attacks} on {defences}" if rows else "the run had no defence"
    raise InputError(f"no figure for {attack!r} on {defence!r}; {there}")


def _at_budget(rows: list[Record], budget: float | str | None) -> Record:
    if budget is None or rows[0]["attack"] == "clean":
        return max(rows, key=lambda row: row.get("budget", 0))
    wanted = parse_budgets(budget)[0]
    for row in rows:
        if math.isclose(row.get("budget", 0), wanted.value):
            return row
    known = ", ".join(row.get("budget_label", "none") for row in rows)
    raise InputError(f"no figure at the budget {wanted.label}; the run's budgets are: {known}")
