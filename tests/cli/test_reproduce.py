import hashlib
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
import typer

import proattention as pa
from proattention._reproduction import runs
from proattention._reproduction.figures import model_tables
from proattention._reproduction.tables import tables
from proattention._runs.folder import Store
from proattention.cli import _app, main
from tests.evaluation import fakes
from tests.evaluation.image.fakes import write_folders
from tests.evaluation.llm import generators
from tests.training.samples import bert, save_vit

NEWS = "reproduce ag-news --model model --data data.jsonl --limit 4 --max-queries 12"
OFFLINE = "--vectors bundled --wordnet bundled --sentence-encoder model"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    model, weights = bert(max_position_embeddings=64), fakes.classifier().state_dict()
    positions = "bert.embeddings.position_embeddings.weight"
    model.load_state_dict(weights | {positions: weights[positions].repeat(2, 1)})
    fakes.save(model, folder / "model")
    fakes.write_reviews(folder / "data.jsonl", 24)
    save_vit(folder / "vit")
    write_folders(folder / "photos", 3)
    generators.generator("llama", max_position_embeddings=2048).save_pretrained(folder / "chat")
    generators.tokenizer(generators.TEMPLATE).save_pretrained(folder / "chat")
    return folder


@pytest.fixture
def run(inputs, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PROATTENTION_CACHE", str(tmp_path / "cache"))

    def run(*parts):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(" ".join(parts).split())
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_main_table_follows_the_authors_protocol(run, tmp_path):
    status, out, err = run(NEWS, OFFLINE)
    assert status == 0, err
    saved = (tmp_path / "runs/ag-news/table.md").read_text()
    for attack in tables()["ag-news"].attacks:
        report = pa.Report.load(f"runs/ag-news/model/{attack}")
        config = report.settings["defence"]["config"]
        assert (config["penalty"], config["steps"]) == ({"name": "mcp", "gamma": 4}, 3)
        assert report.settings["max_length"] == 64
        assert [each["name"] for each in report.settings["attacks"]] == [attack]
        (line,) = re.findall(rf"^\| {attack}, worst case \| 4 \| (.*) \|$", saved, re.MULTILINE)
        shown = [float(cell.split()[0]) for cell in line.split(" | ")]
        assert shown == [100 * report.accuracy("worst", x) for x in ("plain", "robust", "Repair")]
    assert report.accuracy("worst", "plain") < report.accuracy("clean", "plain")
    assert saved.count("no attack") == 1
    for text in (out, saved):
        assert "plain 19.7, defended 39.2" in text
        assert "textfooler is not the published attack" in text
        assert re.search("Under deepwordbug: .*any-typo", text)
        assert "--model, --data, --limit" in text
        assert "not measured now" not in text
    assert "Run 5 of 5" in err


def test_labels_in_the_wrong_order_are_pointed_out(run):
    _, out, _ = run(NEWS, "--attack none --limit 24 --label-map negative=1,positive=0")
    assert "--label-map" in out.partition("Figures are")[0]


def test_a_stored_figure_is_called_one(run):
    run(NEWS, "--attack deepwordbug")
    _, out, _ = run(NEWS, "--attack deepwordbug --attack typos")
    assert "under deepwordbug were not measured now" in out
    assert "under typos were not" not in out


def test_a_stored_figure_of_another_model_is_refused(run):
    run(NEWS, "--attack none")
    fakes.save(bert(max_position_embeddings=64, hidden_act="relu"), "model")
    status, out, err = run(NEWS, "--attack none")
    assert (status, out) == (2, "")
    assert "nothing was measured" in err


def test_a_report_is_never_shown_without_its_run(run):
    run(NEWS, "--attack none")
    (report := Path("runs/ag-news/model/none/report.json")).write_text("{}")
    assert run(NEWS, "--attack none")[0] == 0
    report.with_name("run.json").unlink()
    assert run(NEWS, "--attack typos --attack none")[:2] == (2, "")
    assert not Path("runs/ag-news/model/typos").exists()


def test_two_models_never_share_a_folder(run):
    status, _, err = run(NEWS, "--model ./model")
    assert (status, "share the folder" in err) == (2, True)


def test_it_resumes(run, monkeypatch):
    add, added = Store.add, []

    def stop_at_the_third(store, record):
        added.append(record["index"])
        if len(added) == 3:
            raise KeyboardInterrupt
        add(store, record)

    monkeypatch.setattr(Store, "add", stop_at_the_third)
    assert run(NEWS, "--attack typos")[0] == 130
    status, _, err = run(NEWS, "--attack typos")
    assert (status, len(added)) == (0, 5)
    assert "Resuming: 2 of 4" in err


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ("--model ./absent --attack typos", ["absent"]),
        ("--attack typos --attack textfooler --sentence-encoder ./no-encoder", ["no-encoder"]),
        ("--attack typos --attack pwws --wordnet ./no-wordnet --attack nil", ["no-wordnet", "nil"]),
        ("--attack typos --data absent.csv", ["absent.csv"]),
    ],
)
def test_nothing_starts_while_a_part_is_missing(run, tmp_path, flags, causes):
    status, _, err = run(NEWS, "--vectors bundled", flags)
    assert status == 2
    assert [cause for cause in causes if cause not in err] == []
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "flags",
    [
        *(f"{x} --model model --data data.jsonl --limit 2 {OFFLINE}" for x in ("mnli", "rte")),
        "advglue --model model --data data.jsonl",
        "vit --model vit --data photos --attack-steps 1 --limit 1 --epsilon 1/255",
        "graph --data synthetic --attack-steps 1 --splits 1 --epsilon 10%",
        *(
            pytest.param(f"{each} --model chat --limit 1", marks=pytest.mark.integration)
            for each in (
                "prompts --data data.jsonl --max-queries 4 --search-rows 2",
                "gcg --attack-steps 1 --candidates 2",
            )
        ),
    ],
    ids=lambda flags: flags.split()[0],
)
def test_every_table_runs(run, tmp_path, flags):
    status, _, err = run("reproduce", flags, "--out out")
    assert status == 0, err
    lines = [x for x in (tmp_path / "out/table.md").read_text().splitlines() if x.startswith("| ")]
    assert len(lines) >= 2
    assert all(cell.strip() for line in lines for cell in line.split("|")[1:-1])


def test_the_graph_comes_from_a_checked_download(run, tmp_path, monkeypatch):
    status, _, err = run("reproduce graph")
    assert (status, "Could not fetch the data" in err, "--data" in err) == (2, True, True)
    (tmp_path / "cache").mkdir()
    (copy := tmp_path / "cache" / "cora.npz").write_bytes(b"a graph")
    assert run("reproduce graph")[0] == 2
    table = replace(tables()["graph"], digest=f"sha256:{hashlib.sha256(b'a graph').hexdigest()}")
    assert table.own_data() == {"data": copy}


def test_the_images_come_from_the_hub(run, monkeypatch):
    photos = datasets.Dataset.from_list(
        [{"img": str(x), "label": x.parent.name} for x in Path("photos").rglob("*.png")]
    ).cast_column("img", datasets.Image())
    asked = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *x, **y: asked.append((x, y)) or photos)
    status, out, err = run("reproduce vit --model vit --attack none --split train")
    assert status == 0, err
    assert asked == [(("uoft-cs/cifar10",), {"split": "train"})]
    assert "the paper's ViT on CIFAR-10" in out


def test_the_hubs_ag_news_fits_a_checkpoint_with_unnamed_classes(run):
    names = datasets.ClassLabel(names=["World", "Sports", "Business", "Sci/Tech"])
    rows = datasets.Dataset.from_dict({"text": fakes.FILLERS[:4], "label": [0, 1, 2, 3]})
    model = bert(max_position_embeddings=64, id2label={n: f"LABEL_{n}" for n in range(4)})
    table = replace(tables()["ag-news"], data={"test": rows.cast_column("label", names)})
    given = {"models": [fakes.save(model, "unnamed")], "attacks": ["none"]}
    (planned,) = runs.plan(table, Path("out"), given)
    report = pa.evaluate(planned.model, attacks="none", **planned.arguments)
    assert [row["label"] for row in report.examples()] == [f"LABEL_{n}" for n in range(4)]


@pytest.mark.parametrize(("low", "high", "side"), [(0, 0.1, "above"), (0.1, 0.2, "within")])
def test_it_says_whether_the_papers_gain_appears(run, tmp_path, low, high, side):
    run(NEWS, "--attack deepwordbug")
    report = json.loads((tmp_path / "runs/ag-news/model/deepwordbug/report.json").read_text())
    report["settings"]["model"] = "<b>|[a](b)"
    for verdict in report["verdicts"]:
        verdict |= {"low": low, "high": high}
    (table,) = model_tables(tables()["ag-news"], [runs.FinishedRun("bert", report)])
    assert f"gain of +14.3 points lies {side}" in table.notes[0]
    assert table.markdown().startswith(r"**\<b\>\|\[a\](b) on")


def test_help_names_every_table():
    command = typer.main.get_command(_app).commands["reproduce"]
    assert command.params[0].help == f"One of: {', '.join(tables())}."
