"""What an option is, and the common kinds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..._support.checks import check_choice, check_count, check_number
from ..._support.errors import InputError
from ..._support.kinds import IMAGES, TEXT

LANGUAGE, RULES = "language models", "rule-breaking"
ON_TEXT, ON_IMAGES, ON_LANGUAGE, ON_RULES = (TEXT,), (IMAGES,), (LANGUAGE,), (RULES,)
ON_WORDS, ON_CHATS = (TEXT, LANGUAGE), (LANGUAGE, RULES)
Check = Callable[[str, Any], None]


class Option(NamedTuple):
    type: Any  # on the command line; Python may take more
    metavar: str | None
    help: str
    tasks: tuple[str, ...] | None = None  # those that take it; None if it is not a task's own
    check: Check | None = None
    flag: str | None = None  # if it is not the name with hyphens
    default: Any = None  # on the command line, where None leaves the choice to Python


def count(help: str, tasks: Any = None, least: int = 1, default: Any = None) -> Option:
    def check(name: str, given: Any) -> None:
        check_count(name, "None" if given is None else given, least)

    return Option(int, "N", help, tasks, check, default=default)


def number(metavar: str, help: str, tasks: Any = None, **bounds: Any) -> Option:
    return Option(float, metavar, help, tasks, partial(check_number, **bounds))


def choice(help: str, *choices: str, default: str | None = None) -> Option:
    return Option(str, "NAME", help, None, partial(check_choice, choices=choices), default=default)


def switch(help: str, tasks: tuple[str, ...]) -> Option:
    def check(name: str, given: Any) -> None:
        if not isinstance(given, bool):
            raise InputError(f"{name} must be True or False; got {given!r:.60}")

    return Option(bool, None, help, tasks, check)


def parts(kind: str, tasks: tuple[str, ...]) -> Option:
    """An object of this class, whose fields are the flags."""

    def check(name: str, given: Any) -> None:
        from ...attacks import text  # which --help must not wait for

        if not isinstance(given, getattr(text, kind)):
            raise InputError(f"expected a proattention.attacks.text.{kind}; got {given!r}")

    return Option(None, None, "", tasks, check)


def attack_names(help: str) -> Option:
    return Option(list[str], "NAME", f"{help} Repeat the flag to run several.", flag="--attack")
