"""Write docs/reference/supported-models.md from the results of the sweep."""

import json
import textwrap
from pathlib import Path

RESULTS = Path(__file__).with_name("results.jsonl")
PAGE = Path(__file__).parents[2] / "docs" / "reference" / "supported-models.md"
FAULTS = ("wrong", "crashes")
MEANINGS = {
    "pass": "Every check passed, with no warning.",
    "warns": "The checks passed on the layers reached. A warning names the others.",
    "refused": "An error says why no layer can be defended.",
    "no attention": "It has no attention, and `robustify` raises.",
    "not built": "Untested: the script could not make a small model and an input for it.",
    "wrong": "A check failed without an error or a warning.",
    "crashes": "It raised an error that is not ours.",
}
INTRODUCTION = """\
# Supported models

`python -m benchmarks.architectures.sweep` writes this page. It ran on a CPU, in float32, with
transformers {transformers} and torch {torch}, and never on a GPU.
[Another page](proattention.md) covers timm, `torch.nn` and your own modules.

For each model type it builds a small model with random weights, runs one input (padded, if it is
text), and checks that:

- at `steps=0` every output is within 0.1% of its largest entry from the plain model's, also
  with eager masks and `output_attentions=True` (there, padding tokens are left out);
- at 3 steps of `l1` the output changes;
- after `restore` it is the same bit for bit;
- no attention ran undefended unless `status` lists it as missed. A separate observer decides this
  from the ATen operations that ran. It exempts hyper-connections, which mix no tokens.

A model that fails the first check in float32 is judged again in float64.

| Outcome | Model types | Meaning |
|---|---|---|
"""


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def page(rows):
    def having(outcome):
        return [row for row in rows if row["outcome"] == outcome]

    text = INTRODUCTION.format(**rows[0])
    for outcome, meaning in MEANINGS.items():
        text += f"| {outcome} | {len(having(outcome))} | {meaning} |\n"
    passed = having("pass")
    text += _names(
        "Pass, on the fused operator",
        "A star means that the input did not run every layer, as in a vision-language model given "
        "only text. The defence is attached to the others, but they are untested.",
        [row for row in passed if not row["dense"]],
    )
    text += _names(
        "Pass, with dense weights",
        "Some or all of their layers build the N x N weights, so the defence uses the dense form.",
        [row for row in passed if row["dense"]],
    )
    for outcome in ("warns", "refused", *FAULTS):
        text += _reasons(outcome.capitalize(), having(outcome))
    text += _names("No attention", "There is nothing to defend.", having("no attention"))
    return text + _names(
        "Not built",
        "`robustify` uses the same mechanisms on these. Run your model once, then read `status`.",
        having("not built"),
    )


def _names(title, explanation, rows):
    names = (f"`{row['kind']}`" + "\\*" * (row.get("ran") != row.get("layers")) for row in rows)
    paragraphs = (
        textwrap.fill(each, 100, break_on_hyphens=False) for each in (explanation, ", ".join(names))
    )
    return f"\n## {title}\n\n" + "\n\n".join(paragraphs) + "\n"


def _reasons(title, rows):
    if not rows:
        return ""
    text = f"\n## {title}\n\n| Model type | Layers missed | Why |\n|---|---|---|\n"
    for row in rows:
        count = f"{row['missed']} of {row['layers']}" if "layers" in row else "all"
        text += f"| `{row['kind']}` | {count} | {row['note']} |\n"
    return text
