import errno
import json

import pytest
import transformers

import proattention as pa
from proattention._runs.folder import Store
from proattention.attacks.text import Limits
from proattention.cli import main
from tests.evaluation import fakes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    fakes.save(fakes.classifier(), folder / "model")
    fakes.save(transformers.BertForMaskedLM(fakes.bert_config()), folder / "headless")
    fakes.classifier().save_pretrained(folder / "no-tokenizer")
    fakes.save(fakes.classifier(), folder / "damaged")
    (folder / "damaged" / "model.safetensors").write_bytes(b"cut short")
    fakes.write_reviews(folder / "data.jsonl", 6)
    (folder / "topics.csv").write_text("text,label\nthe cup final,sport\nshares fell today,money\n")
    pa.Config("l1", steps=1).save(folder / "l1.json")
    pa.Config("l1", overrides={0: {"output_gain": 2, "steps": 1}}).save(folder / "by-layer.json")
    return folder


@pytest.fixture
def run(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def run(line, *more):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([*line.split(), *map(str, more)])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_short_command_prints_the_verdict_and_writes_the_report(run, tmp_path):
    status, out, err = run(
        "evaluate model data.jsonl --attack deepwordbug --limit 4 --out", tmp_path
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert status == 0
    assert report["headline"] in " ".join(out.split())
    assert "4 rows drawn at random" in err
    rows = [a + kind for a in ("deepwordbug", "any-typo") for kind in ("", "/transfer", "/worst")]
    assert {(row["defence"], row["attack"], row["n"]) for row in report["results"]} == {
        (defence, attack, 4)
        for defence in ("plain", "robust")
        for attack in ("clean", "worst", *rows)
    }


@pytest.mark.parametrize(
    ("flags", "summary"),
    [
        ("--penalty mcp --gamma 3 --steps 2", "mcp(gamma=3), 2 steps"),
        ("--delta 2 --layers 0-0", "huber(delta=2), 3 steps"),
        ("--gamma 5 --delta 2 --layers *.attention", "huber-mcp(delta=2, gamma=5)"),
        ("--config l1.json", "l1, 1 step,"),
        ("--config l1.json --steps 2 --step-size 0.5", "l1, 2 steps, step size 0.5"),
        ("--temperature 2", "huber(delta=2), 3 steps, temperature 2,"),
        ("--steps 0 --damping 0.5 --output-gain 0", "0 steps, output gain 0, damping 0.5,"),
        ("--gamma 3 --damping -1", "mcp(gamma=3), 3 steps, damping -1,"),
        ("--config l1.json --temperature 2", "l1, 1 step, temperature 2,"),
        ("--config by-layer.json --output-gain 0.5 --steps 2", "l1, 2 steps, output gain 0.5,"),
    ],
)
def test_flags_set_the_defence(run, flags, summary):
    status, out, err = run(f"evaluate model data.jsonl --attack none {flags}")
    assert status == 0
    assert f"Defence: {summary}" in err
    assert "Nothing was saved" in out


def test_a_substitute_resource_is_named_in_every_output(run, tmp_path):
    _, out, _ = run("evaluate model data.jsonl --attack pwws --wordnet bundled --out", tmp_path)
    assert "pwws* direct" in out
    assert "stand in for WordNet" in " ".join(out.split())
    for name in ("report.json", "report.html"):
        assert "stand in for WordNet" in (tmp_path / name).read_text(encoding="utf-8")
    assert '"substitute": true' in (tmp_path / "examples.jsonl").read_text()
    assert "substitute" in (tmp_path / "examples.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("./nowhere data.jsonl", "no such folder"),
        ("data.jsonl data.jsonl", "is a file"),
        (". data.jsonl", "holds no config.json"),
        ("headless data.jsonl", "not a trained text classifier"),
        ("no-tokenizer data.jsonl", "holds no tokenizer"),
        ("damaged data.jsonl", "cannot load the text classifier"),
        ("model missing.csv", "missing.csv"),
        ("model topics.csv", "--label-map"),
        ("model data.jsonl --text-column review", "review"),
        ("model data.jsonl --attack deepword", "choose from deepwordbug"),
        ("model data.jsonl --baseline magic", "unknown baseline"),
        ("model data.jsonl --penalty l2", "unknown penalty"),
        ("model data.jsonl --penalty l1 --gamma 2", "has no gamma"),
        ("model data.jsonl --gamma nan", "finite"),
        ("model data.jsonl --steps -1", "steps must be"),
        ("model data.jsonl --layers 7", "no attention layer 7"),
        ("model data.jsonl --layers 3-1", "not a range"),
        ("model data.jsonl --config l1.json --gamma 2", "leave out"),
        ("model data.jsonl --temperature 0", "temperature must be"),
        ("model data.jsonl --config data.jsonl", "not valid JSON"),
        ("model data.jsonl --limit 0", "limit must be"),
        ("model data.jsonl --max-words-changed 15", "such as 0.15"),
        ("model data.jsonl --max-length 999", "max_length must be from"),
        ("model data.jsonl --min-word-similarity 0.8 --vectors bundled", "needs word vectors"),
        ("model data.jsonl --attack pwws --wordnet model", "is not WordNet"),
        ("model data.jsonl --device abacus", "cannot be used"),
        ("model data.jsonl --out data.jsonl", "output folder"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(run, arguments, message):
    status, out, err = run(f"evaluate {arguments}")
    assert (status, out) == (2, "")
    assert message in err
    assert err.startswith("Error: ")
    assert err.count("\n") == 1


def test_users_text_is_not_read_as_markup_or_escape_codes(run, tmp_path):
    data = fakes.write_reviews(tmp_path / "[red]\x1b[2J.jsonl", 2)
    for flags in ("--attack none", "--label-column [/bold]"):
        _, out, err = run(f"evaluate {flags} model", data)
        assert "[red]\\x1b[2J" in err
        assert "\x1b" not in out + err


@pytest.mark.parametrize(
    ("error", "expected"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 1)]
)
def test_a_stopped_run_says_how_to_go_on(run, tmp_path, monkeypatch, error, expected):
    def fail(*_):
        raise error

    monkeypatch.setattr(Store, "add", fail)
    status, _, err = run("evaluate model data.jsonl --attack none --out", tmp_path)
    assert status == expected
    assert "resumes" in err


def test_help_and_version(run):
    assert all(name in run("--help")[1] for name in ("demo", "evaluate", "bench"))
    assert "--max-words-changed" in run("evaluate --help")[1]
    assert run("--version")[1].startswith("proattention 0.")


@pytest.mark.hub
def test_the_demo_runs_a_real_model_on_the_bundled_reviews(run, tmp_path):
    status, out, _ = run("demo --limit 2 --out", tmp_path)
    report = pa.Report.load(tmp_path)
    assert status == 0
    for said in ("ProAttention", "Repair's gain", "under any-typo", "Repair does not cover"):
        assert said in out
    assert report.settings["data"]["rows"] == 300
    assert report.settings["defences"] == ["plain", "robust", "paper"]
    assert report.settings["defence"]["summary"].startswith("repair")
    assert report.accuracy("clean", "plain") > 0


@pytest.mark.parametrize(
    ("flags", "missed"),
    [
        ("--fail-under 0.5", None),
        ("--fail-under 0.9 --defence none", "The model's worst case is 0.00%, and --fail-under"),
        ("--require helps --defence attention", "--require helps is not met"),
    ],
)
def test_a_missed_gate_exits_with_3_after_the_report_is_written(run, tmp_path, flags, missed):
    status, out, err = run(f"evaluate model data.jsonl --attack spacing {flags} --out", tmp_path)
    assert status == (3 if missed else 0)
    assert pa.Report.load(tmp_path).headline in out
    assert err.splitlines()[-1].startswith(f"Failed: {missed}") == bool(missed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data.jsonl --fail-under 60", "write 60% as 0.6"),
        ("data.jsonl --fail-under nan", "a share from 0 to 1"),
        ("data.jsonl --fail-under 0.6 --attack none", "this run has no attack"),
        ("--fail-under 0.6", "this run has no attack"),
        ("data.jsonl --require helps --defence none", "no defence to compare"),
        ("data.jsonl --require better", "no-worse"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused_before_the_model_is_opened(
    run, arguments, message
):
    status, out, err = run(f"evaluate ./nowhere {arguments}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_long_name_leaves_the_report_within_the_terminal(run, folder, monkeypatch):
    name = "distilbert-base-uncased-finetuned-sst-2-english-with-a-longer-name-still"
    fakes.save(fakes.classifier(), folder / name)
    monkeypatch.setenv("COLUMNS", "100")
    out = run(f"evaluate model data.jsonl --attack leet --baseline {name}")[1]
    assert max(map(len, out.splitlines())) <= 100
    assert name in out


def test_a_win_outside_the_limits_is_said_to_have_fooled_its_model(folder):
    class Rewrite:
        name = "rewrite"

        def search(self, original, rng):
            yield ["awful dreadful slow long film", "great superb warm neat film"]

    report = pa.evaluate(
        folder / "model", fakes.reviews(2), Rewrite(), defence="none", progress=False,
        limits=Limits(max_words_changed=0.1),
    )  # fmt: skip
    assert report.accuracy("worst", "plain") == 1
    assert "FOOLED the model in 2 examples" in report.headline
    assert "rewrite found 2 inputs that fooled the model but" in report.warnings[0]


@pytest.mark.parametrize(
    "line", ["evaluate model data.jsonl a\u202eb", "--a\u202eb", "evaluate --a\u202eb", "a\u202eb"]
)
def test_errors_about_arguments_show_control_codes_as_text(run, line):
    status, out, err = run(line)
    assert (status, "\u202e" in out + err, "a\\u202eb" in err) == (2, False, True)


def test_a_name_too_long_for_a_file_is_bad_input(run):
    assert run("evaluate model data.jsonl --tokenizer", "x" * 5000)[0] == 2
