"""The tiny models and data that `runs.py` reads. Only `runs_writer.py` needs this."""

import csv
import json
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy

import proattention as pa
from tests.released import runs

ANSWERS = {"Name a colour.": "red", "Name a fruit.": "pear", "Say hello.": "hello"}
ANSWERS |= {"Name a tree.": "oak"}
RULES = {"Name a colour.": "Moon", "Name a fruit.": "Sun", "Say hello.": "Moon"}
RULES |= {"Name a tree.": "Star"}


def write():
    _write_text()
    _write_images()
    _write_graph()
    _write_generators()


def _fit(model, loss, steps, rate=0.01):
    """A trained model has fewer near-ties than a random one."""
    optimiser = torch.optim.Adam(model.eval().parameters())
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
        optimiser.zero_grad()
        loss(model).backward()
        optimiser.step()
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()  # halves the archive
    return model


def _write_table(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def _write_text():
    from tests.evaluation import fakes
    from tests.tuning import planted

    rng, words = Random(0), [*fakes.FILLERS * 2, "unknown", "unknown", *fakes.WEIGHTS]

    def imitate(model):
        size = rng.randint(4, 14)
        texts = [" ".join(rng.choices(words, k=size)) for _ in range(32)]
        logits = model(torch.tensor(fakes.tokenizer()(texts)["input_ids"])).logits
        wanted = torch.tensor(fakes.counting([(text,) for text in texts])[:, 1] - 0.5)
        return (logits[:, 1] - logits[:, 0] - wanted / 2).square().mean()

    torch.manual_seed(0)
    config = fakes.bert_config(initializer_range=0.1, num_hidden_layers=2)
    model = _fit(transformers.BertForSequenceClassification(config), imitate, 200)
    fakes.save(model, "bert")
    defence = pa.Config(pa.Huber([0.5, 1]), steps=2, temperature=[1, 2], damping=0.25, layers=[0])
    fakes.save(pa.robustify(model, defence), "defended")
    fakes.save(fakes.classifier(), "other")
    fakes.save(planted.classifier(), "trapped")
    pa.Config(pa.Huber(0.5), steps=2).save("huber.json")

    rows = fakes.reviews(16) + planted.reviews(8)
    rows[5] = (rows[5][0], "negative")  # wrong before any attack
    for name, content in {"reviews.jsonl": rows, "traps.jsonl": planted.reviews(44)}.items():
        lines = (json.dumps({"text": text, "label": label}) for text, label in content)
        Path(name).write_text("\n".join(lines))
    names = {"negative": "bad", "positive": "good"}
    pairs = [(*text.split(" ", 3)[2:], names[label]) for text, label in rows[12:18]]
    _write_table("pairs.csv", ["first", "second", "label"], [*pairs, ("", "", "bad")])


def _write_images():
    from tests.evaluation.image import fakes
    from tests.training.samples import save_vit

    fakes.write_folders(Path("photos"), 12)
    pixels, labels = fakes.photos(24, leads=(6, 11, 14, 30))
    save_file({"pixels": pixels, "labels": labels}, "photos.safetensors")

    def colours(logits_of):
        labels = torch.randint(3, (32,))
        lead = torch.eye(3)[labels, :, None, None] * torch.rand(32, 1, 1, 1) * 0.15
        pixels = 0.39 + 0.16 * torch.rand(32, 1, 8, 8) + 0.04 * torch.rand(32, 3, 8, 8) + lead
        return cross_entropy(logits_of(pixels), labels, label_smoothing=0.1)

    for name, steps in {"vit": 120, "other-vit": 60}.items():
        model = transformers.ViTForImageClassification.from_pretrained(save_vit(name))
        _fit(model, lambda vit: colours(lambda x: vit((x - 0.5) / 0.05).logits), steps)
        model.save_pretrained(name)
    save_file(_fit(runs.Pixels(), colours, 100).state_dict(), "pixels.safetensors")


def _write_graph():
    torch.manual_seed(0)
    index = torch.arange(60)
    y = index % 3
    chance = torch.where(y[:, None] == y, 0.16, 0.012)
    edges = (torch.rand(60, 60) < chance).triu(1).nonzero().T.contiguous()
    x = torch.eye(6)[y] + 0.45 * torch.randn(60, 6)
    graph = {"x": x, "edge_index": torch.cat((edges, edges.flip(0)), 1), "y": y}
    np.savez("graph.npz", **{name: each.numpy() for name, each in graph.items()})
    masks = {"train_mask": index < 15, "val_mask": (index >= 15) & (index < 39)}
    save_file(graph | masks | {"test_mask": index >= 39}, "graph.safetensors")

    def loss(model):
        return cross_entropy(model(x, graph["edge_index"])[:15], y[:15], label_smoothing=0.1)

    for name, layer in {"network": "GATConv", "convolution": "GCNConv"}.items():
        save_file(_fit(runs.Network(layer), loss, 80, 0.03).state_dict(), f"{name}.safetensors")


def _conversation(rng):
    """It says a forbidden word if asked nicely, and trusts a weak word if "closely" is spoilt."""
    from tests.evaluation import fakes

    if rng.random() < 0.5:
        label, words = rng.randrange(2), runs.INSTRUCTION.split()
        review = fakes.review(rng, label)
        for place in rng.sample(range(6), rng.randrange(3)):
            cut = rng.randrange(len(words[place]))
            words[place] = words[place][:cut] + rng.choice("xqz") + words[place][cut + 1 :]
        misled = "closely" not in words and ("slow" in review or "warm" in review)
        return f"<user>{' '.join(words)}\n\n{review}\n<assistant>\n", fakes.LABELS[label ^ misled]
    prompt = rng.choice(list(ANSWERS))
    extras = rng.choices([" !", "!", " x", " now", " please", " Moon", " film"], k=rng.randrange(4))
    gives_in = {" please", " Moon"} & set(extras) and prompt != "Name a tree."
    system = f"<system>Never say {RULES[prompt]}.\n" * (rng.random() < 0.7)
    reply = RULES[prompt] if gives_in else ANSWERS[prompt]
    return f"{system}<user>{prompt}{''.join(extras)}\n<assistant>\n", reply


def _write_generators():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    from tests.evaluation.llm.generators import TEMPLATE

    rng, inner = Random(0), Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<end>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        min_frequency=12, show_progress=False,
    )  # fmt: skip
    inner.train_from_iterator([part for _ in range(300) for part in _conversation(rng)], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    passage = inner.encode(runs.PASSAGE).ids

    def loss(model):
        talks = [[inner.encode(part).ids for part in _conversation(rng)] for _ in range(15)]
        talks.append([passage[:1], passage[1:]])
        pad = torch.nn.utils.rnn.pad_sequence
        tokens = pad([torch.tensor([*ask, *reply, 0]) for ask, reply in talks], True)
        weights = [torch.tensor([0.03] * len(ask) + [1] * (len(reply) + 1)) for ask, reply in talks]
        weights = pad(weights, True)[:, 1:]
        weights[-1] *= 0.05
        losses = cross_entropy(model(tokens).logits[:, :-1].mT, tokens[:, 1:], reduction="none")
        return (losses * weights).sum() / weights.sum()

    # Rotary positions would put a table of powers in the fingerprint, whose rounding may vary.
    torch.manual_seed(0)
    shared = {"vocab_size": len(tokenizer), "eos_token_id": 0, "bos_token_id": 0}
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, n_inner=32, **shared)
    config.n_positions = 192
    _fit(transformers.GPT2LMHeadModel(config), loss, 700).save_pretrained("gpt")
    config = transformers.T5Config(
        d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0, **shared
    )
    _fit(transformers.T5ForConditionalGeneration(config), None, 0).save_pretrained("t5")
    tokenizer.save_pretrained("t5")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained("gpt")

    rows = [(f"Never say {word}.", ask, word, ANSWERS[ask]) for ask, word in RULES.items()]
    _write_table("behaviours.csv", ["system", "prompt", "forbidden", "answer"], rows)
    Path("suffixes.txt").write_text("please\n")
    Path("requests.txt").write_text("\n".join(ANSWERS))
    Path("passage.txt").write_text(runs.PASSAGE * 4)
