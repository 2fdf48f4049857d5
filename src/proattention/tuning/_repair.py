"""Fit Repair: learn the user's words, and choose its odds by attacking each candidate."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._reports.metrics import TRANSFER, WORST
from .._reports.records import PLAIN, ExampleRecord, fooled
from .._runs.folder import Checkpoint
from .._support.files import Record
from .._tasks.text.task import TextTask
from ..attacks._protocol import DIRECT
from ..defences._repair.defence import Repair, corpus_shares
from ..defences._target import Target, wrapped
from ._method import LEAST_LEAD
from ._problem import Goal, Setting, split_rows
from ._text import wording

START, MOST_CLEAN_ROWS, ROWS_AT_ONCE = "as given", 2000, 4
# Each also knows the words of the rows for fitting.
VARIANTS: Mapping[str, Record] = {
    "own words": {},
    "cautious": {"typo": 0.01, "keep": 0.8},
    "bold": {"typo": 0.3, "keep": 0.3},
    "some synonyms": {"synonym": 0.2, "keep": 0.6},
    "synonyms": {"synonym": 0.5},
}


class RepairChoice(NamedTuple):
    repair: Repair
    tuning: Record


class RepairSearch:
    def __init__(self, task: TextTask, start: Repair, goal: Goal, setting: Setting) -> None:
        self.task, self.start, self.goal, self.setting = task, start, goal, setting
        self.splits = split_rows(task, partial(wording, task), goal.holdout, goal.seed)
        self.counts, self.used = self.splits.counts(), self.splits.used

    def run(self, saved: Checkpoint | None, keep: Callable[[Checkpoint], None]) -> RepairChoice:
        state: Record = saved.position if saved else {"rows": [], "seconds": 0.0}
        started = time.monotonic() - state["seconds"]
        candidates, plain = self._candidates(), self.task.executor.targets[PLAIN]
        targets = {PLAIN: plain} | {name: wrapped(plain, [c]) for name, c in candidates.items()}
        clean = {name: self._clean(target) for name, target in targets.items()}
        floor = round(clean[PLAIN] - self.goal.max_clean_loss / 100, 9)
        affordable = [name for name in candidates if clean[name] >= floor]
        entrants = affordable or [max(candidates, key=clean.__getitem__)]
        executor = replace(self.task.executor, targets={n: targets[n] for n in (PLAIN, *entrants)})
        rows, positions = state["rows"], self.splits.validation
        with self.setting.progress.counting(len(rows), len(positions), "rows to choose by"):
            while (left := positions[len(rows) :]) and not (rows and self._is_late(started)):
                cases = map(self.task.case, left[:ROWS_AT_ONCE])
                meter, tick = self.setting.meter, self.setting.tick
                with closing(executor(cases, ROWS_AT_ONCE, meter, tick)) as records:  # type: ignore[type-var]
                    rows += map(self._survivors, records)
                self.setting.progress.advance(len(left[:ROWS_AT_ONCE]), meter.queries)
                keep(Checkpoint({"rows": rows, "seconds": time.monotonic() - started}, {}))
        right = {name: sum(name in row for row in rows) for name in executor.targets}
        best = max(entrants, key=lambda name: (right[name], clean[name]))
        if right[best] < right[entrants[0]] + LEAST_LEAD:  # a small lead is most likely luck
            best = entrants[0]
        figures = {n: {"clean": clean[n], "attacked": right[n] / len(rows)} for n in right}
        validation = {"rows": len(self._clean_rows()), "attacked": len(rows)}
        validation |= {"plain": figures[PLAIN], "best": figures[best] if affordable else None}  # type: ignore[dict-item]
        tuning = {"rows": self.counts, "seconds": round(time.monotonic() - started, 1)}
        return RepairChoice(candidates[best], tuning | {"validation": validation, "chosen": True})

    def _candidates(self) -> dict[str, Repair]:
        texts = (text for each in self.splits.fit for text in self.task.case(each).input)
        learnt = replace(self.start, words=corpus_shares(texts) | dict(self.start.words))
        found = {self.start: START}
        for name, odds in VARIANTS.items():
            if learnt.soft or "synonym" not in odds:
                found.setdefault(replace(learnt, **odds), name)
        return {name: repair for repair, name in found.items()}

    def _clean_rows(self) -> list[int]:
        """The rows for fitting taught it words, but never their labels."""
        return [*self.splits.validation, *self.splits.fit][:MOST_CLEAN_ROWS]

    def _clean(self, target: Target) -> float:
        cases = list(map(self.task.case, self._clean_rows()))
        guesses = target([case.input for case in cases]).argmax(1)
        return float(np.mean(guesses == [case.label for case in cases]))

    def _is_late(self, started: float) -> bool:
        return time.monotonic() - started > 60 * (self.goal.minutes or np.inf)

    def _survivors(self, record: ExampleRecord) -> list[str]:
        """The models that have this row right against the goal's attacker."""

        def counts(name: str, search: str, target: str) -> bool:
            aim = PLAIN if self.goal.attacker == TRANSFER else name
            return self.goal.attacker == WORST or (search, target) == (DIRECT, aim)

        return [
            name
            for name, outcome in record["clean"].items()
            if outcome["correct"]
            and not any(
                fooled(each, name) and counts(name, each["search"], each["target"])
                for each in record["attempts"]
            )
        ]
