"""Tiny random encoders, with weights large enough for the kind of attention to matter."""

import torch
import transformers

from proattention import _rivals

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 2, "initializer_range": 0.3}


def build(kind, rival=None, **changes):
    torch.manual_seed(0)
    if kind in ("vit", "deit"):
        auto, sizes = transformers.AutoModelForImageClassification, {"image_size": 8}
        sizes |= SIZES | {"patch_size": 2, "architectures": []}
    else:
        auto, sizes = transformers.AutoModelForSequenceClassification, {"vocab_size": 30}
        sizes |= {"pad_token_id": 0} | SIZES
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **sizes | changes)).eval()
    if rival:
        _rivals.install(model, rival)
    return model


def inputs(kind, lengths=(12, 7, 1)):
    generator = torch.Generator().manual_seed(0)
    if kind in ("vit", "deit"):
        return {"pixel_values": torch.randn(len(lengths), 3, 8, 8, generator=generator)}
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(3, 30, mask.shape, generator=generator)
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def logits(model, batch):
    torch.manual_seed(0)
    return model(**batch).logits
