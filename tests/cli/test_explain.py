import pytest

from proattention.cli import main
from tests.evaluation import fakes


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fakes.save(fakes.classifier(), tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(model, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(["explain", model, *arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_short_command_prints_a_summary_and_writes_the_page(run, tmp_path):
    flags = ("--penalty", "l1", "--steps", "2", "--temperature", "1.1")
    status, out, _ = run("a great film [bold] slow plot", *flags)
    assert status == 0
    assert "original: a great film [bold] slow plot\n  plain: positive" in out
    assert "fools both models" in out
    page = (tmp_path / "explanation.html").read_text(encoding="utf-8")
    assert "l1, 2 steps, temperature 1.1" in page


@pytest.mark.parametrize(("out", "page"), [("a/b", "a/b/explanation.html"), ("a/b.html",) * 2])
def test_a_pair_and_its_attacked_version(run, tmp_path, out, page):
    attacked = ("--attacked", "a film", "--attacked", "awful plot")
    assert run("a film", "great plot", *attacked, "--out", out)[0] == 0
    assert "<mark>awful</mark>" in (tmp_path / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a", "great", "film"), "put it in quotes"),
        (("film", "--out", "photo.png"), "ends in .html"),
        (("film", "--attack", "none", "--out", "photo.png/page.html"), "cannot write the page"),
        (("photo.png",), "the model reads text"),
    ],
)
def test_bad_input_gets_one_message_and_harms_no_file(run, tmp_path, arguments, cause):
    (tmp_path / "photo.png").write_text("mine")
    status, _, err = run(*arguments)
    assert status == 2
    assert cause in err
    assert (tmp_path / "photo.png").read_text() == "mine"
