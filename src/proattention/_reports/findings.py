"""Something that a reader must be told, as a code and its facts. `sentences` puts it in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._support.files import Record


@dataclass(init=False)
class Finding:
    code: str
    facts: Record

    def __init__(self, code: str, /, **facts: Any) -> None:
        self.code, self.facts = code, facts


def remarks(texts: Iterable[str | None]) -> list[Finding]:
    """What a reader of data or of resources has already put in words."""
    return [Finding("remark", text=text) for text in texts if text]


def about_check(check: Record) -> Finding:
    """The outcome of one check for masked gradients."""
    code = {None: "check_untried", True: "check_passed", False: "check_failed"}[check["passed"]]
    happens, meaning = (Finding(f"{verb} {check['check']}") for verb in ("fails", "failing"))
    counts = {"budget": check["budget_label"], "failed": check["failed"], "tried": check["tried"]}
    return Finding(code, happens=happens, meaning=meaning, **counts)
