"""A classifier that scores faster: in bfloat16 where the machine has it, and with no idle work."""

import os

import torch
from torch import nn

from proattention._loading.models import open_classifier
from proattention._support.devices import has_fast_bfloat16
from proattention.tuning._passes import working_copy

# In a layer: its first feed-forward product, the activation after that, and the block around both.
FEED_FORWARD = (
    ("intermediate.dense", "intermediate.intermediate_act_fn", "intermediate"),
    ("ffn.lin1", "ffn.activation", "ffn"),
)


def fast_classifier(name):
    model, tokenizer = open_classifier(name, None)
    return fast_copy(model), tokenizer


def fast_copy(model):
    model = working_copy(model)
    modules = dict(model.named_modules())
    linears = [path for path, module in modules.items() if type(module) is nn.Linear]
    on_cpu = model.device.type == "cpu"
    narrow = [path for path in linears if on_cpu and "forward" in vars(modules[path])]
    for path in narrow:
        modules[path].forward = packed(modules[path])
    for first, activation, block in FEED_FORWARD:
        layers = [path.removesuffix(first) for path in linears if path.endswith(first)]
        for layer in layers:
            if layer + first in narrow and is_exact_gelu(modules[layer + activation]):
                modules[layer + first].forward = packed(modules[layer + first], gelu=True)
                modules[layer + activation].forward = lambda hidden: hidden
        if layers and model.config.model_type in ("bert", "roberta", "distilbert"):
            # The head reads the first token alone, so the last block can skip the others.
            modules[layers[-1] + block].register_forward_pre_hook(first_token)
    return model


def products(narrow):
    """The precision of matrix products. `narrow` says whether they are a `fast_copy`'s."""
    if narrow and has_fast_bfloat16(torch.device("cpu")):
        return "bfloat16"
    return "16-bit integers" if "int16" in os.environ.get("LD_PRELOAD", "") else "float32"


def first_token(_, inputs):
    return (inputs[0][:, :1],)


def is_exact_gelu(activation):
    points = torch.linspace(-3, 3, 7)
    return torch.equal(activation(points), nn.functional.gelu(points))


def packed(linear, gelu=False):
    """With the weights laid out once for oneDNN. A GELU's output stays narrow for the next one."""
    weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.bfloat16(), 1024)
    bias = None if linear.bias is None else linear.bias.bfloat16()
    after = ("gelu", [], "none") if gelu else ("none", [], "")

    narrow = linear.forward

    def forward(hidden):
        if hidden.requires_grad:  # the packed product has no gradient
            return nn.functional.gelu(narrow(hidden)) if gelu else narrow(hidden)
        output = torch.ops.mkldnn._linear_pointwise(hidden.bfloat16(), weight, bias, *after)
        return output if gelu else output.float()

    return forward
