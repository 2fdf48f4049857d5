"""Rules of the source that no linter knows."""

import ast
import inspect
from collections import Counter
from pathlib import Path

import pytest

import proattention as pa
from proattention._reports.sentences import templates
from proattention._runs.options import OPTIONS
from proattention._tasks.image.checks import CHECKS

NODES = [
    node
    for path in Path(pa.__file__).parent.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
]


def test_no_two_classes_share_a_name():
    names = Counter(node.name for node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("verb", [pa.evaluate, pa.tune, pa.train, pa.explain])
def test_every_argument_is_in_the_option_table(verb):
    unlisted = inspect.signature(verb).parameters.keys() - OPTIONS.keys()
    assert unlisted <= {"model", "data", "example", "progress"}


def test_every_finding_has_its_words_and_all_words_are_used():
    calls = (n for n in NODES if isinstance(n, ast.Call) and getattr(n.func, "id", "") == "Finding")
    named = {call.args[0].value for call in calls if isinstance(call.args[0], ast.Constant)}
    named |= {f"{verb} {check}" for verb in ("fails", "failing") for check in CHECKS}
    assert named - templates().keys() == set()
    texts = {node.value for node in NODES if isinstance(node, ast.Constant)}
    assert templates().keys() - named - texts == set()
