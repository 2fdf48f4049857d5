"""One of several processes that share the GPU tests between them, through a folder.

A process takes a test by creating its log, and then writes its result beside that. So a test that
hangs or crashes costs one process and no results.
"""

import faulthandler
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

KEPT = 4000  # characters of any output
SECONDS_FOR_A_TEST = 150
NAMES = "names.json"


def read(path):
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):  # its writer did not get that far
        return None


def has_tests_left(folder):
    return len(read(folder / NAMES) or ()) > len(list(folder.glob("*.log")))


def results(folder):
    found = []
    for number, name in enumerate(read(folder / NAMES) or ()):
        log, result = folder / f"{number}.log", read(folder / f"{number}.json")
        if result is None and log.exists():  # a crash leaves its traceback, and the deadline none
            output = log.read_text(errors="replace")[:KEPT]
            result = {"outcome": "failed" if output else "timed out", "output": output}
        found.append({"name": name} | (result or {"outcome": "not reached"}))
    return found


def breadth_first(items):
    """One case of every test before the second of any, since the time may not suffice for all."""
    seen = Counter()

    def turn(item):
        seen[item.path, item.originalname] += 1
        return seen[item.path, item.originalname]

    return sorted(items, key=turn)


class Worker:
    """A pytest plugin."""

    def __init__(self, folder):
        self.folder, self.reports, self.finished = folder, [], False

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtestloop(self, session):
        items, all_imported = breadth_first(session.items), not session.testsfailed
        (own := self.folder / f"{os.getpid()}.names").write_text(
            json.dumps([item.nodeid for item in items])
        )
        own.replace(self.folder / NAMES)
        for number, item in enumerate(items):
            try:
                log = (self.folder / f"{number}.log").open("x")
            except FileExistsError:
                continue
            with log:
                result = self.run(item, log)
            (self.folder / f"{number}.json").write_text(json.dumps(result))
            if result["outcome"] == "failed":
                try_the_device()
        self.finished = all_imported and bool(items)
        return True

    def run(self, item, log):
        self.reports, start = [], time.monotonic()
        faulthandler.enable(log)
        faulthandler.dump_traceback_later(SECONDS_FOR_A_TEST, file=log, exit=True)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()
        worst = max(self.reports, key=lambda report: (report.failed, report.skipped))
        seconds = round(time.monotonic() - start, 1)
        return {"outcome": worst.outcome, "seconds": seconds, "output": worst.longreprtext[-KEPT:]}


def try_the_device():
    """After an illegal memory access this raises, and so would every later test in the process."""
    import torch

    torch.rand(1, device=os.environ["PROATTENTION_TEST_DEVICE"]).item()


if __name__ == "__main__":
    import pytest

    plugin = Worker(Path(sys.argv[1]))
    options = ["-q", "--tb=short", "-pno:faulthandler", "-pno:cacheprovider"]
    pytest.main(["-m", "gpu and not slow", *options, *sys.argv[2:]], [plugin])
    sys.exit(not plugin.finished)
