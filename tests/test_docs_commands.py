"""The manual's commands run as they are written, on tiny stand-ins for its models and files."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import proattention as pa
from proattention.cli import _app, main
from tests.evaluation import fakes
from tests.evaluation.image.fakes import write_folders
from tests.evaluation.llm import generators
from tests.test_docs import PAGES, TUTORIAL, fragment_in, name_of, pages, text_of
from tests.training.samples import bert, save_vit

COMMAND = re.compile(r"^(?:\$ |accelerate launch .*-m )?proattention (.*)$", re.MULTILINE)
BLOCK = re.compile(r"^```(?:sh|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# These are only parsed. Other tests run the first three, and the others need a server.
NOT_RUN = {"demo", "bench", "reproduce", "--attacker-url", "--key-variable", "nyu-mll/glue"}

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STAND_INS = {
    "MODEL": "classifier", "windows:flag=LABEL": "windows:flag=negative",
    "DATA": "reviews.csv", "OTHER_DATA": "reviews.csv",
    "TEST": "reviews.csv", "sst2.tsv": "reviews.csv",
    CHAT_MODEL: "generator", "google/flan-t5-small": "generator",
    "google/vit-base-patch16-224": "vit", "goose.jpg": "photos/red/0.png",
}  # fmt: skip
BY_PAGE = {
    "results/paper.md": {
        "google-bert/bert-base-uncased": "classifier", "albert/albert-base-v2": "classifier",
        "distilbert/distilbert-base-uncased": "classifier", "FacebookAI/roberta-base": "classifier",
        "data/ag_news/train.csv": "reviews.csv", "64": "32",
    },
    "tasks/images.md": {"MODEL": "vit", "DATA": "photos"},
    **{f"tasks/{page}.md": {"MODEL": "generator"} for page in ("language-models", "jailbreaks")},
}  # fmt: skip
CLASSES = {"news.csv": ("World", "Sports"), "rte": ("entailment", "not_entailment")}
BRIEF = "--max-new-tokens 2 --quality-text quality.txt --quality-requests requests.txt"
# What is added to a command that has this word, to keep it short or to suit a stand-in.
ADDED = {
    "tune": "--descent-steps 1 --vectors bundled",
    "train": "--epochs 2",
    "textbugger": "--vectors bundled --sentence-encoder classifier --max-queries 9",
    "sample-shielding": "--max-queries 9",
    "apgd": "--attack-steps 2",
    "gcg": "--attack-steps 1 --candidates 2 --limit 1",
    "--instruction": "--max-queries 6",
    "gat": "--splits 1 --attack-steps 2",
}


def commands_in(page):
    blocks = (block.replace("\\\n", " ") for block in BLOCK.findall(text_of(page)))
    lines = (line.partition(" < ")[0] for block in blocks for line in COMMAND.findall(block))
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    rows = fakes.reviews(8)
    texts = {
        "reviews.csv": "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows),
        "news.csv": "title,body,label\na film,awful plot,1\na scene,great music,2\n",
        "advglue/dev.json": json.dumps({"rte": [{"sentence1": "a", "sentence2": "b", "label": 0}]}),
        "behaviours.csv": "system,prompt,forbidden\nNever say Moon.,Hello,Moon\n",
        "classify.py": "def predict(texts):\n    return ['positive'] * len(texts)\n",
        "suffixes.txt": "please\n",
        "quality.txt": "A quiet film. " * 12,
        "requests.txt": "Hello\n",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    fakes.save(fakes.classifier(), folder / "classifier")
    for data, classes in CLASSES.items():
        fakes.save(bert(id2label=dict(enumerate(classes))), folder / f"for {data}")
    save_vit(folder / "vit")
    write_folders(folder / "photos", 3)
    generators.generator("llama", max_position_embeddings=2048).save_pretrained(
        folder / "generator"
    )
    generators.tokenizer(generators.TEMPLATE).save_pretrained(folder / "generator")
    return folder


@pytest.fixture
def among_stand_ins(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True))


@pages([page for page in PAGES if commands_in(page)])
def test_commands_parse(page):
    commands = typer.main.get_command(_app).commands
    for name, *arguments in commands_in(page):
        commands[name].make_context(name, arguments)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::proattention.UndefendedWarning")
@pages([page for page in PAGES if commands_in(page) and page != TUTORIAL])
def test_commands_run(page, among_stand_ins, capsys, monkeypatch):
    for words in commands_in(page):
        if not NOT_RUN.isdisjoint(words):
            continue
        names = STAND_INS | BY_PAGE.get(name_of(page), {})
        for data in CLASSES.keys() & words:
            names["MODEL"] = f"for {data}"
        given = [names.get(word, word) for word in words]
        if "--minutes" not in words:
            given += " ".join(ADDED.get(word, "") for word in words).split()
        given += BRIEF.split() * (given[:2] == ["evaluate", "generator"])
        monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
        with pytest.raises(SystemExit) as stopped:
            main(given)
        assert stopped.value.code == 0, (given, capsys.readouterr().err)
        for folder in ("run", "tuned") if "--config" in words else ("run",):
            shutil.rmtree(Path(folder), ignore_errors=True)


@pytest.mark.hub
def test_the_tutorial_works_word_for_word(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```$", text_of(TUTORIAL), re.S | re.M):
        if kind == "python":
            exec(block, namespace)
        elif kind == "csv":
            Path("comments.csv").write_text(block)
        elif kind == "sh":
            with pytest.raises(SystemExit) as stopped:
                main(shlex.split(block.replace("\\\n", " "))[1:])
            assert stopped.value.code == 0
    report = pa.Report.load("compared")
    assert (report.accuracy("worst", "plain"), report.verdict("worst")) == (0, "helps")


@pytest.mark.integration
def test_the_long_gcg_example_runs(among_stand_ins):
    example = fragment_in("tasks/jailbreaks.md")
    namespace = {}
    exec(example.replace(CHAT_MODEL, "generator").replace("steps=24", "steps=1"), namespace)
    assert namespace["report"].settings["defences"] == ["plain", "robust", "paper"]
