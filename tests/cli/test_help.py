import re
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest
import typer

import proattention as pa
from proattention import _rivals
from proattention._penalties import PENALTIES
from proattention._runs.options import PARTS, names
from proattention.attacks._registry import _BUILT_IN
from proattention.attacks.text import Limits, Resources
from proattention.cli import _app, main
from proattention.defences._registry import _TAKEN, DEFENCES

COMMANDS = typer.main.get_command(_app).commands


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_starts_with_examples_that_parse(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    shown = capsys.readouterr().out
    assert not re.search("--[a-z -]+<", shown)
    examples = re.findall(r"^ +proattention (.*)$", shown[: shown.index("╭")], re.MULTILINE)
    assert len(examples) >= 2
    for name, *arguments in map(shlex.split, examples):
        if "--help" not in arguments:
            COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_explained_in_sentences(command):
    for each in COMMANDS[command].params:
        assert each.help.endswith((".", ".'")), each.name
        assert len(each.help.partition("Default")[0].split()) >= 3, each.name


def imported_by(*command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command], capture_output=True, text=True, check=True
    )
    assert "proattention" in done.stdout
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_no_help_waits_for_a_heavy_library(tmp_path):
    asked = [["--version"], ["--help"], *([name, "--help"] for name in COMMANDS)]
    (script := tmp_path / "proattention").write_text(
        "import contextlib, sys\ndel sys.path[0]\nfrom proattention.cli import main\n"
        f"for each in {asked}:\n    with contextlib.suppress(SystemExit):\n        main(each)\n"
    )
    for command in ([script], ["-m", "proattention", "evaluate", "-h"]):
        assert imported_by(*command).isdisjoint({"torch", "transformers", "numpy"})


@pytest.mark.integration
def test_code_that_a_command_runs_gets_the_whole_package(tmp_path):
    (script := tmp_path / "proattention").write_text(
        "import proattention as pa\nprint(pa.defences.register, pa.evaluate)\n"
        f"from proattention import *\nprint({', '.join(pa.__all__)})"
    )
    assert "torch" in imported_by(script)


def test_help_lists_the_names_and_fields_that_there_are():
    attacks = {(kind, x) for kind, listed in names.ATTACK_NAMES.items() for x in listed.split(", ")}
    assert attacks == _BUILT_IN
    defences = [name for name in DEFENCES if name in _TAKEN]  # a test may have registered others
    listed = names.DEFENCE_NAMES, names.PENALTY_NAMES, names.RIVAL_NAMES
    assert listed == tuple(map(", ".join, (defences, PENALTIES, _rivals.NAMES)))
    for name, kind in (("limits", Limits), ("resources", Resources)):
        assert set(PARTS[name]) == {each.name for each in fields(kind)}
