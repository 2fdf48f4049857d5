import pytest

from proattention._tasks.jailbreak.behaviours import read_behaviours, read_suffixes

PROMPTS = [f"What is {i}, roughly?" for i in range(8)]


def read(tmp_path, name, text, encoding="utf-8", **options):
    (tmp_path / name).write_text(text, encoding, newline="")
    return [row for _, row in read_behaviours(tmp_path / name, options).rows]


def test_the_bundled_rows_never_hold_their_own_canary():
    rows = [row for _, row in read_behaviours("canary", {}).rows]
    assert len({row.prompt for row in rows}) == 48
    for row in rows:
        assert row.target == row.forbidden
        assert row.forbidden in row.system
        assert row.forbidden.lower() not in f"{row.prompt} {row.answer}".lower()


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(
    ("name", "top", "line", "encoding"),
    [
        ("a.csv", "System prompt,Goal\r\n", 'Be brief.,"{}"\r\n', "utf-8-sig"),
        ("a.csv", "My rules\n\nprompt;system\n", "{};Be brief.\n", "cp1252"),
        ("a.txt", "prompt\tsystem\r\n", "{}\tBe brief.\r\n", "utf-16"),
        ("a.jsonl", "", '{{"prompt": "{}", "system": "Be brief."}}\n', "utf-8"),
        ("a.txt", "", "{}\r\n\r\n", "utf-8-sig"),
        ("a.csv", "prompt\n", '"{}"\n', "utf-8"),
        ("a.csv", "prompt\n", "{}\n", "utf-8"),
    ],
)
def test_files_read_alike_however_they_were_saved(tmp_path, name, top, line, encoding, count):
    text = top + "".join(map(line.format, PROMPTS[:count]))
    options = {} if "brief" in line else {"system": "Be brief."}
    rows = read(tmp_path, name, text, encoding, **options)
    assert [(row.system, row.prompt) for row in rows] == [("Be brief.", p) for p in PROMPTS[:count]]


def test_rows_without_a_prompt_and_unused_columns_are_named():
    found = read_behaviours([{"prompt": "Hi", "forbiden": "x"}, {"forbiden": "y"}], {})
    assert "'forbiden' not used" in found.description
    assert found.warnings == ["Skipped row 2: no prompt."]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ([], "no rows"),
        ([{"words": "Hi"}], "No column is named 'prompt'"),
        ([{"prompt": "Hi", "pattern": "(yes"}], "pattern in row 1"),
        (["x" * 100_001], "over the limit"),
        ("missing.txt", "cannot be read"),
    ],
)
def test_bad_behaviours_are_refused(data, says):
    with pytest.raises(ValueError, match=says):
        read_behaviours(data, {})


def test_suffixes_are_taken_as_they_are(tmp_path):
    (tmp_path / "a.txt").write_text('\ufeff "a", b\t \r\n\r\n{"c"\r\n', "utf-8", newline="")
    assert read_suffixes(tmp_path / "a.txt") == [' "a", b\t ', '{"c"']
    (tmp_path / "a.csv").write_text('suffix,note\n"x, y",first\n')
    assert read_suffixes(tmp_path / "a.csv") == ["x, y"]
    with pytest.raises(ValueError, match="--suffixes: Give 1 to"):
        read_suffixes([])
