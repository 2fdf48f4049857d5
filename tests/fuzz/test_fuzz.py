"""A few seconds of the fuzzer, which `python -m tests.fuzz` runs at length."""

import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from proattention._support.errors import InputError
from tests.fuzz.targets import TARGETS, one_input
from tests.released import runs


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(runs.ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("fuzz"), filter="data")
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["tables", "graphs", "pictures", "word_lists", "settings"])
def test_a_damaged_file_gives_a_result_or_a_message(target, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    read = 0
    for number in range(150):
        with suppress(InputError):
            one_input(target, number)()
            read += 1
    assert read > 5  # so the damage is not all caught by the first check


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_the_command_finds_no_fault_in_its_first_inputs():
    command = [sys.executable, "-m", "tests.fuzz", "--count", "12"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (done.returncode, done.stdout.count(" 0 faults")) == (0, len(TARGETS)), done.stdout
