"""The flags of `proattention bench`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

MOST_TOKENS = 2**20


class Suite(StrEnum):
    operator = "operator"
    backward = "backward"
    models = "models"
    memory = "memory"


class Dtype(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


def _flag(panel: str, metavar: str, help: str, **checks: Any) -> Any:
    return typer.Option(
        metavar=metavar, help=help, rich_help_panel=panel, show_default=False, **checks
    )


_what = partial(_flag, "Choosing what to time")
_how = partial(_flag, "Setting up ProAttention")
_run = partial(_flag, "Running and saving")


def bench(
    suite: Annotated[list[Suite] | None, _what(
        "NAME", "'operator' times one attention call, 'backward' adds its gradient, 'models' times "
        "whole models, and 'memory' measures long inputs. Repeat the flag for several. "
        "Default: all.",
    )] = None,
    model: Annotated[str | None, _what(
        "MODEL", "Time only this text model: a name on the Hugging Face Hub or a folder."
    )] = None,
    text: Annotated[Path | None, _what(
        "FILE", "Load the weights of --model, a language model, and time it on the start of this "
        "text with its default penalty. Default: random weights and tokens.",
    )] = None,
    batch_size: Annotated[int, _what(
        "N", "How many texts --model reads at once. Default: 8.", min=1, max=2**16
    )] = 8,
    tokens: Annotated[int, _what(
        "N", "How many tokens each of those texts has. Default: 128.", min=1, max=MOST_TOKENS
    )] = 128,
    steps: Annotated[list[int] | None, _how(
        "K", "How many times to reweight the tokens. Repeat the flag for several. Default: 3."
    )] = None,
    backend: Annotated[str, _how(
        "NAME", "The implementation to time: auto, native, triton, tiled or reference. "
        "Default: auto.",
    )] = "auto",
    gradient: Annotated[str, _how(
        "NAME", "How to differentiate the reweighting. 'exact' goes through it, 'detached' holds "
        "its weights fixed, and 'plain' ignores it. Default: exact.",
    )] = "exact",
    device: Annotated[str | None, _run(
        "NAME", "Where to run, such as cpu or cuda:1. Default: the GPU, if there is one."
    )] = None,
    dtype: Annotated[Dtype | None, _run(
        "NAME", "Compute in float32, bfloat16 or float16. Default: float32 on a CPU, and bfloat16 "
        "elsewhere.",
    )] = None,
    threads: Annotated[int | None, _run(
        "N", "How many CPU threads to use.", min=1, max=1024
    )] = None,
    rounds: Annotated[int, _run(
        "N", "How many times to repeat each timing. Default: 9.", min=1, max=1000
    )] = 9,
    out: Annotated[Path | None, _run(
        "FILE", "Also write the figures to this JSON file.", dir_okay=False
    )] = None,
) -> None:  # fmt: skip
    """Measure how much time and memory ProAttention costs, beside ordinary attention.

    Examples:
      proattention bench --model google-bert/bert-base-uncased --tokens 256
      proattention bench --suite operator --steps 1 --steps 3 --out bench.json
    """
    given = dict(locals())
    from ._timing import run_bench  # which --help must not wait for

    run_bench(given.pop("suite") or ([Suite.models] if model else list(Suite)), **given)
