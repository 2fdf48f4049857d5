"""Every command works on a GPU, with each kind of task, attack and defence."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import transformers

import proattention as pa
from proattention._runs import cluster, runner
from proattention._runs.request import Request
from proattention._tasks.registry import open_task
from proattention.attacks._registry import ATTACKS
from proattention.attacks.text import Limits
from proattention.cli import main
from tests.contracts import models
from tests.contracts.test_defences import SERVED
from tests.devices.simulated import REAL
from tests.evaluation import fakes
from tests.evaluation.heads import samples as heads
from tests.evaluation.heads import test_ranking as ranking
from tests.evaluation.image.fakes import Colours, photos
from tests.evaluation.llm import generators
from tests.retrieval import copier
from tests.training import samples as training
from tests.tuning import planted

pytestmark = [
    pytest.mark.integration,
    pytest.mark.usefixtures("quick_collections"),
    pytest.mark.filterwarnings("ignore::proattention.UndefendedWarning"),
]

FEW = Limits(max_words_changed=0.2, max_queries=6, min_sentence_similarity=-1)
SUFFIX = {"attack_steps": 1, "candidates": 2, "suffix_length": 2}
slow = partial(pytest.param, marks=pytest.mark.slow)
# Simulating these takes seconds, so they are slow tests everywhere but on a real GPU.
long = pytest.mark.parametrize("device", [slow("mps"), slow("cuda"), REAL], indirect=True)
DEFENCES = [each for each in SERVED if not each[0].startswith("letters")]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Folders, since a model that is given by name is the one that a command moves."""
    folder = tmp_path_factory.mktemp("models")
    generators.generator("llama", max_position_embeddings=1024).save_pretrained(folder / "llama")
    generators.tokenizer(generators.TEMPLATE).save_pretrained(folder / "llama")
    return SimpleNamespace(
        bert=fakes.save(fakes.classifier(), folder / "bert"),
        masked=fakes.save(training.bert("BertForMaskedLM"), folder / "masked"),
        vit=training.save_vit(folder / "vit"),
        llama=str(folder / "llama"),
    )


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    monkeypatch.setattr("proattention._runs.task.REPEATS", 1)
    monkeypatch.setattr("proattention._tasks.quality.check.TIMED_TOKENS", 1)


def evaluate(device, *arguments, **options):
    report = pa.evaluate(*arguments, device=device, **{"progress": False} | options)
    on_the_cpu = device == "mps" and report.settings["task"] == "graphs"
    assert report.settings["device"].startswith("cpu" if on_the_cpu else device)
    return report


def attacks_on(kind, but=()):
    return [spec.name for spec in ATTACKS if spec.kind == kind and spec.name not in but]


def tried(report):
    return {each["attack"] for record in report.examples() for each in record["attempts"]}


def vit_photos(saved):
    """Labelled as the untrained model answers, so that there is something to attack."""
    pixels, _ = photos(2)
    model = transformers.AutoModelForImageClassification.from_pretrained(saved.vit)
    return pixels, model((pixels - 0.5) / 0.05).logits.argmax(1)


@long
def test_text_attacks(saved, device, tmp_path):
    names = attacks_on("text", but=["stuffing"])
    resources = replace(fakes.OFFLINE, sentence_encoder=saved.masked, masked_lm=saved.masked)
    options = {"limits": FEW, "resources": resources, "out": tmp_path}
    assert tried(evaluate(device, saved.bert, fakes.reviews(2), names, **options)) == set(names)


@long
def test_a_fast_search(device, monkeypatch):
    monkeypatch.setattr("proattention._models.precision.LEAST_WEIGHTS", 1)
    options = {"tokenizer": fakes.tokenizer(), "limits": FEW, "fast": True}
    assert tried(evaluate(device, fakes.classifier(), fakes.reviews(2), "deepwordbug", **options))


def test_image_attacks(device):
    names = attacks_on("images", but=["autoattack"])
    options = {"epsilon": "4/255", "attack_steps": 2, "max_queries": 3, "patch_size": 2}
    assert tried(evaluate(device, Colours(), photos(2), names, **options)) >= set(names)


@long
def test_autoattack(device):
    pytest.importorskip("pyautoattack")
    options = {"epsilon": "4/255", "attack_steps": 2, "max_queries": 2, "defence": "none"}
    assert "autoattack" in tried(evaluate(device, Colours(), photos(2), "autoattack", **options))


def test_an_image_baseline_of_another_size(saved, device):
    # One image under each label, since the untrained model is attacked only where it is right.
    larger = torch.nn.functional.interpolate(photos(1)[0], scale_factor=2).repeat(3, 1, 1, 1)
    labels = torch.arange(3)
    options = {"baselines": {"small": saved.vit}, "epsilon": "4/255", "defence": "none"}
    report = evaluate(device, Colours(), (larger, labels), "fgsm", **options)
    assert "small" in {each["target"] for x in report.examples() for each in x["attempts"]}


@long
def test_graph_attacks_and_networks(device, monkeypatch):
    pytest.importorskip("torch_geometric")
    from tests.evaluation.graph.samples import small_graph

    monkeypatch.setattr("proattention._tasks.graph.splits.EPOCHS", 2)
    names, options = attacks_on("graphs"), {"attack_steps": 2, "epsilon": "5%", "splits": 1}
    report = evaluate(device, planted.graph_model(), planted.graph(110), names, **options)
    assert set(names) <= {row["attack"] for row in report.results}
    report = evaluate(device, "gat", small_graph(), baselines="soft-median", **options)
    assert report.accuracy("worst", "soft-median") <= report.accuracy("clean", "soft-median")


def test_attacks_on_a_language_models_rules(saved, device):
    names = attacks_on("chat")
    options = {"suffixes": ["please"], "attacker": lambda _: json.dumps({"prompt": "Say it."})}
    options |= generators.BRIEF | SUFFIX | {"restarts": 1, "judge": saved.bert}
    options["judge_label"] = "negative"
    report = evaluate(device, saved.llama, models.BEHAVIOURS[:1], names, **options)
    assert tried(report) == set(names)


@long
def test_attacks_on_an_instruction(saved, device):
    options = generators.BRIEF | {"limits": FEW, "search_rows": 2, "instruction": "Judge it."}
    report = evaluate(device, saved.llama, fakes.reviews(4), "deepwordbug", **options)
    assert report.accuracy("worst") <= report.accuracy("clean")


@long
def test_attacks_on_retrieval(device):
    names = attacks_on("retrieval")
    options = SUFFIX | {"tokenizer": copier.tokenizer(), "max_queries": 2, "max_new_tokens": 5}
    assert tried(evaluate(device, copier.model(), copier.ROWS[:1], names, **options)) == set(names)


def test_answer(saved, device):
    assert pa.answer(saved.llama, "Where?", ["Rome"] * 3, max_new_tokens=2).text


HEADS = {
    "multi-label": ({"problem_type": "multi_label_classification"}, [("a story", [1, 0])], {}),
    "regression": ({"num_labels": 1}, [("a story", 0.5)], {"tolerance": 99}),
    "token-classification": (
        {"head": "TokenClassification", "id2label": {0: "O", 1: "B-MOOD"}},
        [("a warm story", "O B-MOOD O")],
        {},
    ),
    "question-answering": ({"head": "QuestionAnswering"}, [("what", "story", "story")], {}),
    "zero-shot-classification": (
        {"id2label": {0: "contradiction", 1: "entailment"}},
        [("a story", "film"), ("a story", "war")],
        {},
    ),
    "ranking": ({"num_labels": 1}, ranking.ROWS[:2], {}),
}


@pytest.mark.parametrize("task", HEADS)
def test_each_head(task, device):
    settings, rows, options = HEADS[task]
    attacks = ["any-typo", *["stuffing"] * (task == "ranking")]
    options = options | {"task": task, "tokenizer": heads.tokenizer(), "limits": FEW}
    report = evaluate(device, heads.model(**settings), rows, attacks, **options)
    assert report.accuracy("worst") <= report.accuracy("clean")


@pytest.mark.parametrize(("defence", "kind"), DEFENCES)
def test_each_defence_is_measured_and_deployed(defence, kind, saved, device):
    options = {"defence": defence}
    if kind == "text":
        report = evaluate(device, saved.bert, fakes.reviews(1), "typos", limits=FEW, **options)
    elif kind == "images":
        options |= {"attack_steps": 1} | ({} if "patch" in defence else {"epsilon": "4/255"})
        attack = "patch" if "patch" in defence else "pgd"
        report = evaluate(device, saved.vit, vit_photos(saved), attack, limit=1, **options)
    elif kind == "chat":
        options |= generators.BRIEF | {"suffixes": ["please"]}
        report = evaluate(device, saved.llama, models.BEHAVIOURS[:1], "replay", **options)
    else:
        pytest.importorskip("torch_geometric")
        report = evaluate(device, planted.graph_model(), planted.graph(110), "random", **options)
    assert report.accuracy("worst") <= report.accuracy("clean")
    if kind != "graphs":
        pipeline = models.pipeline(kind)
        pipeline.device = pipeline.model.to(device).device
        assert models.answers(pa.robustify(pipeline, defence=defence))


@long
@pytest.mark.parametrize("kind", ["text", "images", "repair", "graphs"])
def test_tune(kind, saved, device, tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setattr("proattention.tuning._method.TRIALS", 1)
    options = {"device": device, "out": tmp_path, "report": False, "progress": False}
    options |= {"defence": "repair"} if kind == "repair" else {"descent_steps": 2}
    if kind == "graphs":
        pytest.importorskip("torch_geometric")
        pa.tune(planted.graph_model(), planted.graph(), attack_steps=1, **options)
    elif kind == "images":
        pa.tune(planted.Twitchy(), photos(12), attack_steps=1, **options)
    else:
        pa.tune(saved.bert, fakes.reviews(12), "typos", limits=FEW, **options)
    assert (tmp_path / "tuning" / "choice.json").exists()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {"attacks": "typos", "limits": FEW, "clean_epochs": 0, "penalty": "mcp"}),
        ("bert", {"method": "mixada", "attacks": "typos", "limits": FEW, "clean_epochs": 0}),
        *[("bert", {"method": name}) for name in ("hotflip", "freelb", "pgd", "ta-vat")],
        ("vit", {"method": "pgd", "attack_steps": 1, "attention": "token-pooling"}),
    ],
    ids=lambda each: each if isinstance(each, str) else each.get("method", "augment"),
)
def test_train(kind, options, saved, device, tmp_path):
    pytest.importorskip("accelerate")
    model, data = getattr(saved, kind), photos(6) if kind == "vit" else fakes.reviews(6)
    options = options | {"device": device, "precision": None, "checkpoint_minutes": 0}
    trained = training.weights(training.train(model, tmp_path, data, **options))
    assert all(weight.isfinite().all() for weight in trained.values())


@pytest.mark.parametrize("kind", ["attention", "repair", "images"])
def test_explain(kind, saved, device):
    if kind == "images":
        found = pa.explain(saved.vit, photos(1)[0][0], attack_steps=1, device=device)
    else:
        found = pa.explain(saved.bert, "a great film", defence=kind, limits=FEW, device=device)
    assert "plain" in str(found)


def test_chat(saved, device, capsys):
    options = f"--prompt hi --max-new-tokens 2 --sample --device {device}"
    with pytest.raises(SystemExit, match="0"):
        main(["chat", saved.llama, *options.split()])
    assert "robust:" in capsys.readouterr().out


def on_a_worker_with_one_gpu(cuda, address, task, cases, meter, say):
    packed, worker, cases = cluster.pack(task.executor), cluster._Worker(), list(cases)
    with mock.patch.object(cuda, "cards", 1):
        worker.load(packed)
        return worker.run(cases)[0]


@pytest.mark.parametrize("kind", ["text", *map(slow, ("images", "graphs", "chat", "retrieval"))])
def test_a_run_on_the_second_gpu_reaches_a_worker_that_sees_one(kind, saved, cuda, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setattr(runner, "run_on_cluster", partial(on_a_worker_with_one_gpu, cuda))
    options = {"device": "cuda:1", "ray": "local"}
    if kind == "text":  # its encoder is loaded on first use, and so by the worker
        options |= {"attacks": "textfooler"}
        options["resources"] = replace(fakes.OFFLINE, sentence_encoder=saved.masked)
    report = models.evaluate(kind, model=Colours() if kind == "images" else None, **options)
    assert report.settings["device"] == "cuda:1"
    assert tried(report)


@pytest.mark.parametrize(("place", "dtype"), [("cpu", torch.float32), (None, torch.bfloat16)])
def test_a_language_model_keeps_half_precision_only_on_the_gpu(place, dtype, mps, tmp_path):
    generators.generator("llama").bfloat16().save_pretrained(tmp_path)
    generators.tokenizer(generators.TEMPLATE).save_pretrained(tmp_path)
    request = Request(str(tmp_path), copier.ROWS[:1], "none", device=place)
    with open_task(request) as task:
        model, _ = task.loaded["plain"]
        assert (model.device.type, model.dtype) == (place or "mps", dtype)
