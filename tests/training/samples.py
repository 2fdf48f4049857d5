"""Tiny models to train, and ways to look into a run."""

import torch
import transformers
from safetensors.torch import load_file

import proattention as pa
from proattention.training._run import TrainingRun
from proattention.training._training_data import ForwardOutput, MicroBatch
from tests.evaluation import fakes
from tests.evaluation.image.fakes import COLOURS, SIDE

NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
QUICK = {"epochs": 1, "batch_size": 8, "learning_rate": 0.01, "precision": "fp32", "device": "cpu"}


def bert(kind="BertForSequenceClassification", **changes):
    torch.manual_seed(0)
    config = fakes.bert_config(**{"initializer_range": 0.3} | changes)
    return getattr(transformers, kind)(config)


def save_vit(folder, kind="ViTForImageClassification"):
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        image_size=SIDE, patch_size=2, hidden_size=16, intermediate_size=16, num_hidden_layers=2,
        num_attention_heads=2, initializer_range=0.3, id2label=dict(enumerate(COLOURS)),
    )  # fmt: skip
    getattr(transformers, kind)(config).save_pretrained(folder)
    size = {"height": SIDE, "width": SIDE}
    transformers.ViTImageProcessorPil(size=size, image_std=[0.05] * 3).save_pretrained(folder)
    return str(folder)


def train(model, out, data=None, **options):
    return pa.train(model, data or fakes.reviews(24), out, **QUICK | {"progress": False} | options)


def weights(result):
    saved = load_file(result.folder / "model.safetensors")
    # Softmax ignores the keys' bias. Its gradient is rounding noise, which Adam makes large.
    return {name: weight for name, weight in saved.items() if not name.endswith("key.bias")}


def distance(one, other):
    ours, theirs = weights(one), weights(other)
    return max(float((ours[name] - theirs[name]).abs().max()) for name in ours)


def micro_batch_of(model, inputs, targets, lasts=None, whole=None, counts=True):
    """A micro-batch with a bare backward pass, and notes which passes were called last."""

    def backward(loss, last):
        loss().backward()
        (lasts if lasts is not None else []).append(last)

    def forward(given):
        return ForwardOutput(model(**given).logits, 0.0)

    return MicroBatch(inputs, targets, whole or len(targets), counts, forward, backward)


def interrupt_after(monkeypatch, checkpoints):
    """Press Ctrl-C once, just after this many checkpoints."""
    save, left = TrainingRun._save, [checkpoints]

    def save_then_stop(run):
        save(run)
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainingRun, "_save", save_then_stop)
