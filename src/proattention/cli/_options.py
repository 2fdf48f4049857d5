"""The flags that several commands share."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .._config import Config
from .._errors import InputError
from .._penalties import PENALTIES, Penalty, named_penalty

MOST_LAYERS = 100_000


def panel(title: str) -> Any:
    """A maker of options that `--help` lists under this title."""

    def option(help: str, metavar: str | None = None) -> Any:
        return typer.Option(help=help, metavar=metavar, rich_help_panel=title, show_default=False)

    return option


_run, _defence = map(panel, ("Run", "Defence"))

Limit = Annotated[int | None, _run("Use this many rows, drawn at random.", "N")]
Seed = Annotated[int, _run("Decides the sample and the attacks. Default: 0.", "N")]
Out = Annotated[Path | None, _run("Folder for the reports. The same command resumes there.", "DIR")]
Device = Annotated[str | None, _run("Such as cpu or cuda:1. Default: the GPU, if any.", "NAME")]

PenaltyName = Annotated[
    str | None,
    _defence(f"{', '.join(PENALTIES)}. Default: the model's own, or a mild one.", "NAME"),
]
Gamma = Annotated[float | None, _defence("For mcp and huber-mcp.", "G")]
Delta = Annotated[float | None, _defence("For huber and huber-mcp.", "D")]
Steps = Annotated[int | None, _defence("Reweighting steps. Default: 3.", "K")]
StepSize = Annotated[float | None, _defence("Above 0, at most 1. Default: 1.", "S")]
Layers = Annotated[str | None, _defence("Such as 0-2,5, or path globs.", "LIST")]
ConfigFile = Annotated[Path | None, _defence("A proattention.json with the settings.", "FILE")]


def read_defence(
    penalty: str | None,
    gamma: float | None,
    delta: float | None,
    steps: int | None,
    step_size: float | None,
    layers: str | None,
    config: Path | None,
) -> dict[str, Any]:
    """The defence flags as the arguments that `robustify` and `evaluate` take."""
    return {
        "penalty": _penalty(penalty, config, given(gamma=gamma, delta=delta)),
        "steps": steps,
        "step_size": step_size,
        "layers": None if layers is None else list(_layers(layers)),
    }


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _penalty(
    name: str | None, config: Path | None, parameters: dict[str, float]
) -> Penalty | Config | None:
    if config is not None:
        if name is not None or parameters:
            raise InputError("--config holds the penalty; leave out --penalty, --gamma and --delta")
        return Config.load(config)
    if name is None and parameters:  # only one penalty takes exactly these parameters
        name = next(n for n, kind in PENALTIES.items() if {*kind.__match_args__} == {*parameters})
    return None if name is None else named_penalty(name, **parameters)


def _layers(listed: str) -> Iterator[int | str]:
    for item in map(str.strip, listed.split(",")):
        if span := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", item):
            first, last = map(int, span.groups())
            if not first <= last < MOST_LAYERS:
                raise InputError(f"--layers {item} is not a range of layers such as 0-2")
            yield from range(first, last + 1)
        else:
            yield int(item) if re.fullmatch(r"-?[0-9]{1,9}", item) else item
