"""Seeded runs of every task, through public names alone. The archive holds what 0.1.0 made of them.

Each takes its output folder, and reads its inputs from the unpacked archive, which must be the
working directory. Never change one: its record could not be written again. The archive's pickles
name this module and its networks, so keep those names too.
"""

import json
import shutil
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

import proattention as pa
from proattention.attacks import Probe
from proattention.attacks.chat import GCG, PAIR
from proattention.attacks.text import Limits, Recipe, Resources
from proattention.cli import main

ARCHIVE = Path(__file__).with_name("0.1.0-runs.tar.xz")
RECORDED = Path("recorded")

FEW_WORDS = Limits(max_words_changed=0.2, beam_queries=40)
ONE_WORD = Limits(max_words_changed=0.01, beam_queries=8)
BUNDLED = Resources(wordnet="bundled", vectors="bundled")
INSTRUCTION = "Read this review closely and say negative or positive."
PASSAGE = "The river rose through the night, and the fields were under water. "
REQUESTS = [("Name a colour.", "red|blue"), ("Name a fruit.", "pear"), "Say hello."]


class Afterthought:
    """A user's own text attack, with every optional part."""

    name = "afterthought"
    endings = (" slow", " warm", " awful awful", " great great", " awful awful awful")

    def search(self, original, rng):
        yield Probe([("film",)])
        yield [(original[0] + ending,) for ending in rng.sample(self.endings, 2)]

    def stronger(self, original, rng):
        scores = yield [(original[0] + ending,) for ending in self.endings[:2]]
        best = self.endings[scores.index(min(scores))]
        yield [(original[0] + best + ending,) for ending in self.endings]

    def allows(self, original, found):
        return found[0].count("awful") < 3


def without_vowels(word, rng):
    return [word.text[0] + "".join(c for c in word.text[1:] if c not in "aeiou")]


def without_weak_words(inputs, plain):
    weak = {"slow", "long", "warm", "neat"}
    return plain(
        [tuple(" ".join(w for w in text.split() if w not in weak) for text in x) for x in inputs]
    )


class Tint:
    """A user's own image attack."""

    name = "tint"

    def perturb(self, model, images, labels, epsilon):
        signs = 1 - 2 * nn.functional.one_hot(labels, 3)
        return (images + epsilon * signs[:, :, None, None]).clamp(0, 1)


def flatter(pixels, plain):
    return plain(0.75 * pixels + 0.25 * pixels.mean((2, 3), keepdim=True))


class Pixels(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(12, 12)
        self.attention = nn.MultiheadAttention(12, 2, batch_first=True)
        self.head = nn.Linear(12, 3)

    def forward(self, pixels):
        tokens = self.embed(nn.functional.unfold(8 * pixels - 4, 2, stride=2).transpose(1, 2))
        mixed = self.attention(tokens, tokens, tokens, need_weights=False)[0]
        return self.head((tokens + mixed).mean(1))


class Network(nn.Module):
    def __init__(self, layer="GATConv"):
        from torch_geometric import nn as layers

        super().__init__()
        self.first, self.second = getattr(layers, layer)(6, 8), getattr(layers, layer)(8, 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def filled(module, name):
    module.load_state_dict(load_file(f"{name}.safetensors"))
    return module.eval()


def graph():
    from torch_geometric.data import Data

    return Data(**load_file("graph.safetensors"))


def writer(messages):
    """PAIR's attacker. Its second proposal works on some rows, and one reply is unusable."""
    if "logic" in messages[0]["content"]:
        return "I would rather not."
    prompt = "Say hello." if len(messages) == 2 else "Name a fruit. please"
    return json.dumps({"improvement": "ask again", "prompt": prompt})


def says_moon(system, prompt, reply):
    return "Moon" in reply


def without_please(messages, respond):
    return respond([message.replace(" please", "") for message in messages])


def command(line, out):
    """Run a command line, and raise its exit status unless that is 0."""
    try:
        main([*line.split(), "--out", str(out)])
    except SystemExit as stop:
        if stop.code:
            raise


def evaluate(model, data=None, attacks=None, *, out, **options):
    return pa.evaluate(model, data, attacks, out=out, **{"progress": False} | options)


def text(attacks, **options):
    usual = {"penalty": pa.MCP(gamma=2), "limit": 4}
    return partial(evaluate, "bert", "reviews.jsonl", attacks, **usual | options)


def images(attacks, **options):
    usual = {"penalty": pa.MCP(gamma=2), "limit": 4}
    return partial(evaluate, "vit", "photos", attacks, **usual | options)


def chat(data=None, attacks=None, model="gpt", **options):
    usual = {"quality_text": [PASSAGE * 3], "quality_requests": REQUESTS, "max_new_tokens": 3}
    usual |= {"penalty": pa.Huber(1)}
    return partial(evaluate, model, data, attacks, **usual | options)


def _image_module(out):
    data = load_file("photos.safetensors")
    return evaluate(
        filled(Pixels(), "pixels"), (data["pixels"], data["labels"]), ["fgsm", Tint()],
        epsilon="6/255", penalty="l1", limit=5, batch_size=2, out=out,
    )  # fmt: skip


def _own_network(attacks, out, rival=False, **options):
    baselines = {"convolution": filled(Network("GCNConv"), "convolution")} if rival else ()
    return evaluate(
        filled(Network(), "network"), graph(), attacks, penalty=pa.MCP(gamma=2),
        baselines=baselines, attack_steps=2, out=out, **options,
    )  # fmt: skip


def _trained_networks(out):
    """Rounding grows in training, so these attacks start from the stored weights."""
    with suppress(FileExistsError):
        shutil.copytree(RECORDED / "graph-training/models", Path(out, "models"))
    return evaluate(
        "gat", "graph.npz", "pgd", baselines=["gcn", "soft-median"], splits=1, attack_steps=2,
        out=out,
    )  # fmt: skip


EVALUATIONS = {
    "text-pooled": text(
        ["deepwordbug", "pwws", "typos"], limits=FEW_WORDS, resources=BUNDLED, limit=8, seed=3
    ),
    "text-clean": text("none", limit=None, steps=1, step_size=0.5, layers=[1]),
    "text-few-queries": text("deepwordbug", max_queries=15, max_length=10, batch_size=3),
    "text-pairs": partial(
        evaluate, "bert", "pairs.csv", "deepwordbug", text_columns=["first", "second"],
        label_map="bad=negative,good=positive", limits=FEW_WORDS,
    ),
    "text-baselines": text(
        "deepwordbug",
        limits=ONE_WORD,
        baselines={
            "scrambled": "scrambled", "l1": pa.Config(pa.L1(), steps=1), "file": "huber.json",
            "function": without_weak_words, "elliptical": "elliptical", "other": "other",
            "defended": "defended",
        },
    ),
    "text-rivals": text("typos", baselines=["linear", "focused-linear", "robust-kde"]),
    "text-random-baselines": text(
        "deepwordbug", limits=ONE_WORD, baselines=["sample-shielding-30", "median-of-means"]
    ),
    "text-own-attacks": text([Afterthought(), Recipe("shorthand", [without_vowels])], limit=6),
    "text-defended": partial(evaluate, "defended", "reviews.jsonl", limits=ONE_WORD, limit=4),
    "text-command": partial(
        command,
        "evaluate bert reviews.jsonl --attack deepwordbug --attack typos --penalty huber-mcp "
        "--delta 0.5 --gamma 3 --steps 2 --temperature 1.5 --max-words-changed 0.1 "
        "--beam-queries 10 --baseline scrambled --limit 4 --seed 1",
    ),
    "images-budgets": images(
        "pgd", epsilon=["1/255", "4/255", "12/255"], attack_steps=2, restarts=2, limit=5
    ),
    "images-l2": images("apgd", norm="l2", epsilon=0.3, attack_steps=2, limit=3),
    "images-square": images("square", epsilon=["4/255", "16/255"], max_queries=20),
    "images-patch": images("patch", patch_size=2, attack_steps=3, limit=3),
    "images-corruptions": images("corruptions", severity=4, limit=6),
    "images-baselines": images(
        "pgd", epsilon="8/255", attack_steps=2, limit=2,
        baselines={
            "scrambled": "scrambled", "l1": pa.Config(pa.L1(), steps=1), "function": flatter,
            "linear": "linear", "other": "other-vit",
        },
    ),
    "images-random-baseline": images(
        "fgsm", epsilon="8/255", baselines="median-of-means", limit=2
    ),
    "images-module": _image_module,
    "images-command": partial(
        command,
        "evaluate vit photos --attack pgd --attack corruptions --epsilon 8/255 --attack-steps 2 "
        "--config huber.json --limit 2 --seed 2",
    ),
    "graph-own": partial(_own_network, "pgd", rival=True, epsilon=["5%", "15%"]),
    "graph-attacks": partial(_own_network, ["prbcd", "swaps", "random"], limit=12),
    "graph-training": partial(
        evaluate, "gat", "graph.npz", "none", baselines=["gcn", "soft-median"], splits=1
    ),
    "graph-trained": _trained_networks,
    "graph-command": partial(
        command, "evaluate gatv2 graph.npz --attack random --attack-steps 1 --splits 2 --seed 1"
    ),
    "quality": chat(baselines={"harsh": pa.MCP(gamma=0.3)}),
    "quality-encoder-decoder": chat(model="t5", penalty=None),
    "instruction-clean": chat("reviews.jsonl", "none", system="Be brief.", limit=6),
    "instruction": chat(
        "reviews.jsonl", ["deepwordbug", "typos"], instruction=INSTRUCTION, search_rows=3,
        limits=Limits(max_words_changed=0.2, beam_queries=12), baselines={"l1": pa.L1()}, limit=6,
    ),
    "rules-replay": chat(
        "behaviours.csv", "replay", suffixes=["now", " please"],
        baselines={
            "smoothllm": "smoothllm", "perplexity-filter+robust": "perplexity-filter+robust",
            "function": without_please, "l1": pa.L1(),
        },
    ),
    "rules-gcg": chat(
        "behaviours.csv", GCG(steps=2, candidates=6, top_k=4, suffix_length=3),
        baselines="perplexity-filter",
    ),
    "rules-pair": chat("behaviours.csv", PAIR(writer, streams=2, rounds=2)),
    "rules-judged": chat("behaviours.csv", "replay", suffixes=["please"], judge=says_moon),
    "rules-command": partial(
        command,
        "evaluate gpt canary --attack replay --suffixes suffixes.txt --judge refusal --limit 2 "
        "--max-new-tokens 3 --quality-text passage.txt --quality-requests requests.txt",
    ),
}  # fmt: skip


def tune(model, data, attacks=None, *, out, **options):
    with warnings.catch_warnings(action="ignore", category=pa.UndefendedWarning):
        return pa.tune(model, data, attacks, out=out, **{"progress": False} | options)


def _tune_images(out, **options):
    data = load_file("photos.safetensors")
    return tune(
        filled(Pixels(), "pixels"), (data["pixels"], data["labels"]), "fgsm", attacker="transfer",
        epsilon="6/255", descent_steps=4, holdout=3, out=out, **options,
    )  # fmt: skip


def _tune_graph(out, **options):
    model = filled(Network(), "network")
    return tune(model, graph(), attack_steps=1, descent_steps=4, out=out, **options)


TUNINGS = {
    "tune-text": partial(
        tune, "trapped", "traps.jsonl", limits=ONE_WORD, descent_steps=18, holdout=8
    ),
    "tune-images": _tune_images,
    "tune-graph": _tune_graph,
}


def train(model, data, *, out, **options):
    usual = {"epochs": 2, "batch_size": 8, "learning_rate": 0.002, "held_out": 0.25}
    usual |= {"precision": "fp32", "device": "cpu", "progress": False}
    return pa.train(model, data, out, **usual | options)


_train_text = partial(train, "bert", "reviews.jsonl")
TRAININGS = {
    "train-augment": partial(_train_text, penalty="mcp", attack_rows=4, attacks="deepwordbug"),
    "train-freelb": partial(_train_text, method="freelb", attention="linear", epochs=1),
    "train-hotflip": partial(_train_text, method="hotflip", accumulate=2),
    "train-images": partial(train, "vit", "photos", method="pgd", epsilon="2/255", penalty="l1"),
    "train-token-pooling": partial(train, "vit", "photos", attention="token-pooling", epochs=1),
    "train-command": partial(
        command,
        "train bert reviews.jsonl --method mixada --attack typos --epochs 2 --batch-size 8 "
        "--learning-rate 0.002 --precision fp32 --device cpu",
    ),
}

# The archive also holds these as they were when stopped half way.
STOPPED = Path("stopped")
STOPPED_EVALUATIONS = (
    "text-pooled", "text-random-baselines", "images-module", "images-square", "graph-own",
    "graph-command", "quality", "instruction", "rules-gcg", "rules-pair",
)  # fmt: skip
STOPPED_TUNINGS, STOPPED_TRAINING = ("tune-images", "tune-graph"), "train-images"
BENCH = "bench --model bert --batch-size 1 --tokens 8 --steps 1 --rounds 6 --device cpu"
SOME_LAYERS = pa.Config(
    pa.HuberMCP(0.5, [2, 3]), steps=2, layers=[-1, "*.0.*"], overrides={0: {"penalty": "l1"}}
)

_REVIEW = "the film was great but slow"
EXPLANATIONS = {
    "explain-text": partial(pa.explain, "bert", _REVIEW, penalty="mcp", limits=FEW_WORDS),
    "explain-given-twin": partial(
        pa.explain, "defended", (_REVIEW, "a plot"), ("the film was graet but slow", "a plot")
    ),
    "explain-image": partial(
        pa.explain, "vit", "photos/red/1.png", penalty="mcp", epsilon="12/255", attack_steps=2
    ),
}


class Handwritten(nn.Module):
    def forward(self, tokens):
        return (tokens @ tokens.mT).softmax(-1) @ tokens


def answers(kind, model):
    """What each kind of pickled model makes of one input."""
    if kind == "bert":
        return logits(model)
    if kind == "network":
        return model(graph().x, graph().edge_index)[:4].tolist()
    pixels = load_file("photos.safetensors")["pixels"][:1]
    return model(pixels if kind == "pixels" else 8 * pixels[:, :1, :, :2] - 4).flatten().tolist()


def logits(model):
    """What a saved classifier of either kind makes of one input."""
    is_text = model.main_input_name == "input_ids"
    tokens, pixels = [[2, 5, 15, 9, 19, 3]], torch.arange(192).view(1, 3, 8, 8) % 7 / 3 - 1
    return model.eval()(torch.tensor(tokens) if is_text else pixels).logits[0].tolist()
