import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_importing_loads_nothing_heavier_than_torch():
    script = (
        "import sys, torch; before = set(sys.modules); import proattention; "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) - sys.stdlib_module_names - {"torch", "filelock"} == {"proattention"}


@pytest.mark.integration
@pytest.mark.parametrize("compiler", [False, True])
def test_a_wheel_builds_with_or_without_a_compiler(tmp_path, compiler):
    project = tmp_path / "project"
    leftovers = shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "src", project / "src", ignore=leftovers)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, project)
    sources = {p.relative_to(project / "src").as_posix() for p in project.glob("src/**/*.*")}
    missing = {} if compiler else {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run(
        [sys.executable, "-c", script], cwd=project, env=os.environ | missing, check=True
    )
    (wheel,) = project.glob("dist/*-py3-none-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    assert sources - packed == set()
    assert any(name.endswith("kernel_portable.so") for name in packed) == compiler
