"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import proattention as pa
from proattention.attacks import chat, image, text

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=name_of)


def text_of(page):
    return page.read_text(encoding="utf-8")


def fragment_in(name):
    """A page's one example that is marked `py`, because it needs a set-up from its own test."""
    page = text_of(ROOT / "docs" / name)
    (fragment,) = re.findall(r"^```py\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    return fragment


@pytest.mark.hub
@pages([page for page in PAGES if EXAMPLE.search(text_of(page)) and page != TUTORIAL])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(text_of(page)):
        exec(compile(example, str(page), "exec"), namespace)


@pages(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [x for x in map(name_of, PAGES[1:]) if f"docs/{x}" not in text_of(PAGES[0])] == []


@pages(PAGES)
def test_no_table_has_an_empty_cell(page):
    assert re.findall(r"^.*\| +·? *\|.*$", text_of(page), re.MULTILINE) == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: (.*)$", text_of(ROOT / "docs/reference/api.md"), re.MULTILINE)
    modules = pa, pa.defences, pa.attacks, text, chat, image
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public - set(listed) == {"proattention.defences.Defence", "proattention.attacks.Search"}


@pytest.mark.integration
def test_the_manual_builds_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    assert "--fail-under SHARE" in text_of(tmp_path / "reference/commands/index.html")
    assert "Defend a model or a" in text_of(tmp_path / "reference/api/index.html")
