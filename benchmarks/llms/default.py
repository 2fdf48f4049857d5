"""What the default costs three language models, and how far it damps a planted value.

python default.py WIKITEXT2_TEST_TXT results/default.json

The defaults were chosen on the first half of that file, so this reads the second half.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import proattention as pa

DECODERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
PIECES, WORDS_IN_A_PIECE = 40, 100
LENGTHS = (10, 30, 100, 1000)
SENTENCE = "The river rose through the night, and by morning the lower fields were under water."
PLANTED_AT = 6


def held_out(path):
    text = Path(path).read_text(encoding="utf-8")
    words = text[len(text) // 2 :].split(" ")
    starts = range(0, len(words), len(words) // PIECES + 1)
    return [" ".join(words[start : start + WORDS_IN_A_PIECE]) for start in starts]


@torch.no_grad()
def shifts_left(model, tokens, length):
    """For each layer: how far its output moves when one token's value is moved by `length` in
    every head, as a share of how far plain attention's moves. First over the heads and queries
    that give the token under a quarter of their attention, then over all."""
    layers = [model.get_submodule(row.name) for row in pa.status(model)]
    calls = {}

    def keep(layer, args, kwargs):
        calls[layer] = args, kwargs

    hooks = [layer.register_forward_pre_hook(keep, with_kwargs=True) for layer in layers]
    model(**tokens, use_cache=False)
    for hook in hooks:
        hook.remove()
    shares = []
    for layer in layers:
        robust = _shift(layer, *calls[layer], length)
        with pa.disabled(model):
            plain = _shift(layer, *calls[layer], length)
        minor = plain < length / 4  # plain attention moves by the token's weight times `length`
        parts = ((robust[minor], plain[minor]), (robust, plain))
        shares.append([round(float(ours.norm() / theirs.norm()), 3) for ours, theirs in parts])
    return shares


def _shift(layer, args, kwargs, length):
    projection = getattr(layer, "v_proj", None) or layer.c_attn  # GPT-2's ends with the values
    width = getattr(projection, "out_features", None) or layer.embed_dim
    shape, generator = (width // layer.head_dim, layer.head_dim), torch.Generator().manual_seed(0)
    directions = torch.nn.functional.normalize(torch.randn(shape, generator=generator))

    def plant(module, inputs, output):
        output[0, PLANTED_AT, -width:] += length * directions.flatten()

    heads, merge = [], getattr(layer, "o_proj", None) or layer.c_proj
    with merge.register_forward_pre_hook(lambda _, inputs: heads.append(inputs[0])):
        layer(*args, **kwargs)
        with projection.register_forward_hook(plant):
            layer(*args, **kwargs)
    moved = (heads[1] - heads[0])[0, PLANTED_AT + 1 :]
    return moved.unflatten(-1, (-1, layer.head_dim)).norm(dim=-1)


def main(data, out):
    results = {}
    for name in (*DECODERS, "google/flan-t5-small"):
        report = pa.evaluate(name, quality_text=held_out(data))
        print(report)
        results[name] = {key: report.to_dict()[key] for key in ("settings", "quality")}
    for name in DECODERS:
        model = pa.robustify(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
        tokens = AutoTokenizer.from_pretrained(name)(SENTENCE, return_tensors="pt")
        left = {length: shifts_left(model, tokens, length) for length in LENGTHS}
        print(name, {length: torch.tensor(shares).amax(0) for length, shares in left.items()})
        results[name]["shift_left_by_length_and_layer"] = left
    Path(out).write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
