"""What a run shows while it works. Users' text is never read as markup or escape codes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from .._support.printing import plain_text

SECONDS_BETWEEN_LOG_LINES = 30


class Progress:
    """A bar on a terminal, an occasional line in a log, or nothing."""

    def __init__(self, shown: bool) -> None:
        self.console = Console(stderr=True, quiet=not shown)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[noun]}{task.fields[queries]}"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            speed_estimate_period=3600,
            disable=not (shown and self.console.is_terminal),
        )
        self._task = self._bar.add_task("", queries="", noun="")
        self._logged = time.monotonic()

    def say(self, line: str) -> None:
        self.console.print(plain_text(line, "dim"), soft_wrap=True)

    @contextmanager
    def counting(self, done: int, total: int, noun: str) -> Iterator[None]:
        self._bar.reset(self._task, total=total, completed=done, queries="", noun=noun)
        with self._bar:
            yield

    def advance(self, examples: int, queries: int) -> None:
        asked = f", {queries:,} queries" if queries else ""
        self._bar.update(self._task, advance=examples, queries=asked)
        if self._bar.disable and time.monotonic() - self._logged > SECONDS_BETWEEN_LOG_LINES:
            self._logged, task = time.monotonic(), self._bar.tasks[0]
            done = f"{task.completed:,.0f}/{task.total:,.0f} {task.fields['noun']}"
            self.say(done + asked)
