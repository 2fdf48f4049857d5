"""A tiny trained classifier, its data, and a task that needs no model at all."""

import copy
import json
from functools import cache
from random import Random

import numpy as np
import torch

from proattention._runs.task import Case, Meter
from proattention._tasks.text.attacks import TextAttacks
from proattention._tasks.text.executor import TextExecutor
from proattention.attacks.text import Resources
from proattention.defences._target import Target

LABELS = ("negative", "positive")
STRONG = (("awful", "dreadful"), ("great", "superb"))
WEAK = (("slow", "long"), ("warm", "neat"))
FILLERS = ("film", "plot", "actor", "scene", "music", "story", "camera", "ending", "script", "cast")
OFFLINE = Resources(wordnet="bundled", vectors="bundled")


def review(rng, label):
    """A strong word decides the label, against a weak one: spoil the first and the second wins."""
    words = rng.sample(FILLERS, rng.randint(4, 9))
    words += [rng.choice(STRONG[label]), rng.choice(WEAK[1 - label])]
    return " ".join(rng.sample(words, len(words)))


def reviews(count, seed=1):
    rng = Random(seed)
    return [(review(rng, i % 2), LABELS[i % 2]) for i in range(count)]


def write_reviews(path, count):
    lines = (json.dumps({"text": text, "label": label}) for text, label in reviews(count))
    path.write_text("\n".join(lines))
    return path


@cache
def tokenizer():
    from transformers import BertTokenizer

    words = [*FILLERS, *sum(STRONG + WEAK, ()), "fine", "picture", "a"]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    return BertTokenizer(vocab={token: i for i, token in enumerate(vocabulary)})


def bert_config(**changes):
    from transformers import BertConfig

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "max_position_embeddings": 32, "vocab_size": len(tokenizer())}
    return BertConfig(**sizes | {"id2label": dict(enumerate(LABELS))} | changes)


@cache
def _trained():
    from transformers import BertForSequenceClassification

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the weights would otherwise depend on how the tests were started
    torch.manual_seed(0)
    rng = Random(0)
    model = BertForSequenceClassification(bert_config(initializer_range=0.1)).eval()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(200):  # it learns to imitate `counting`
        optimiser.param_groups[0]["lr"] = 0.02 * (1 - step / 200)
        size = rng.randint(6, 11)
        words = [*FILLERS, *FILLERS, "unknown", "unknown", *WEIGHTS]
        texts = [" ".join(rng.choices(words, k=size)) for _ in range(32)]
        logits = model(torch.tensor(tokenizer()(texts)["input_ids"])).logits
        wanted = torch.tensor(counting([(text,) for text in texts])[:, 1] - 0.5)
        optimiser.zero_grad()
        (logits[:, 1] - logits[:, 0] - wanted / 2).square().mean().backward()
        optimiser.step()
    torch.set_num_threads(threads)
    return model


def classifier():
    return copy.deepcopy(_trained())


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


WEIGHTS = {"great": 4, "superb": 4, "warm": 1, "neat": 1, "awful": -4, "dreadful": -4}
WEIGHTS |= {"slow": -1, "long": -1}


def counting(inputs):
    """A model that adds up the weights of the words it knows."""
    sums = [sum(WEIGHTS.get(word, 0) for word in " ".join(texts).split()) for texts in inputs]
    return np.array([[0.0, total + 0.5] for total in sums])


def all_configured(attacks, limits=None, resources=OFFLINE):
    return TextAttacks(attacks, {"limits": limits, "resources": resources}).configured("cpu")


def configured(attack, limits=None, resources=OFFLINE):
    (found,) = all_configured(attack, limits, resources)
    return found


def target(score):
    """A function from texts to logits as a `Target`."""
    return score if isinstance(score, Target) else Target("text", torch.nn.Identity(), score, 2)


def run(attack, rows, limits=None, *, resources=OFFLINE, window=4, seed=0, **defences):
    """The records of an attack on `(texts, label)` rows, in their order."""
    targets = {name: target(score) for name, score in ({"plain": counting} | defences).items()}
    executor = TextExecutor(LABELS, targets, all_configured(attack, limits, resources), seed)
    cases = [
        Case(i, i + 1, (text,) if isinstance(text, str) else text, LABELS.index(label))
        for i, (text, label) in enumerate(rows)
    ]
    return sorted(executor(cases, window, Meter()), key=lambda r: r["index"])
