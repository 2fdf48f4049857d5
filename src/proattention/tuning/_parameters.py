"""The numbers that are fitted, and the settings that they stand for."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._adapters.install import install_attention
from .._adapters.layer import UndefendedWarning
from .._adapters.probes import learning, residual_scales
from .._config import Config
from .._ops.learnable import Learnable
from .._penalties import Huber
from .._settings import NEUTRAL
from .._support.errors import InputError
from ..defences._status import status
from . import _method
from ._problem import Problem

OFF = -1  # in place of a layer's steps: it stays plain
DIGITS, LEAST_SCALE = 3, 1e-3

Values = dict[str, Tensor]  # for each parameter, the heads of all layers in a row


class FittedChoice(NamedTuple):
    snapshot: int
    kept: float  # the share of the way from the plain model to the snapshot
    steps: tuple[int, ...]  # for each layer

    @property
    def cost(self) -> int:
        return sum(steps - OFF for steps in self.steps)


class TunedLayer(NamedTuple):
    row: int  # of `status`
    name: str
    scale: Tensor  # each head's residual scale in the plain model


class Parameters:
    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        self.model = problem.model
        self._applied: Config | None = None
        self.apply(Config(Huber(), steps=0))
        scales, rows = residual_scales(self.model, problem.calibrate), status(self.model)
        self.layers = [
            TunedLayer(row, rows[row].name, scale.nan_to_num(1.0).clamp(min=LEAST_SCALE))
            for row, scale in scales.items()
        ]
        if not self.layers:
            raise InputError("the model ran none of its attention layers, so nothing can be tuned")
        self.steps = _method.STEPS if "step_size" in names else 0
        self.names = [name for name in names if name != "damping" or self._can_damp(problem)]

    def _can_damp(self, problem: Problem) -> bool:
        damped = {layer.row: Learnable(0, damping=torch.ones(1)) for layer in self.layers}
        try:
            with torch.no_grad(), learning(self.model, damped):
                problem.calibrate()
                problem.try_padding()  # some models refuse damping only then
        except InputError:
            return False
        return True

    def plain(self) -> Values:
        heads = sum(len(layer.scale) for layer in self.layers)
        return {name: torch.zeros(heads) for name in self.names}

    def whole(self, snapshot: int = 0) -> FittedChoice:
        return FittedChoice(snapshot, 1.0, (self.steps,) * len(self.layers))

    def apply(self, config: Config) -> None:
        if config == self._applied:
            return
        self._applied = config
        # The report names the layers that are missed.
        with warnings.catch_warnings(action="ignore", category=UndefendedWarning):
            install_attention(self.model, config)

    def learning(self, values: Values) -> AbstractContextManager[None]:
        """Inside, the model is differentiable in the values. No layer may be off."""
        rows = {}
        for layer, settings in zip(self.layers, self._settings(values), strict=True):
            delta, zero = settings.pop("delta"), torch.zeros(1)
            rows[layer.row] = Learnable(self.steps, delta, zero, zero, zero + 1, **settings)
        return learning(self.model, rows)

    def config(self, values: Values, choice: FittedChoice) -> Config:
        """With its numbers rounded, so that what is tried is exactly what is saved."""
        shrunk = {n: x.detach() * (1 if n == "delta" else choice.kept) for n, x in values.items()}
        overrides = {
            layer.name: _override({name: _rounded(x) for name, x in settings.items()}, steps)
            for layer, settings, steps in zip(
                self.layers, self._settings(shrunk), choice.steps, strict=True
            )
            if steps != OFF
        }
        return Config(Huber(), steps=0, layers=list(overrides), overrides=dict[Any, Any](overrides))

    def _settings(self, values: Values) -> list[dict[str, Any]]:
        heads = [len(layer.scale) for layer in self.layers]
        split = {
            name: _method.PARAMETERS[name].setting(x).split(heads) for name, x in values.items()
        }
        found = [{name: split[name][index] for name in split} for index in range(len(heads))]
        for layer, settings in zip(self.layers, found, strict=True):
            settings["delta"] = settings.get("delta", 1.0) * layer.scale
        return found


def _override(numbers: dict[str, list[float]], steps: int) -> dict[str, Any]:
    override: dict[str, Any] = {
        name: each
        for name, each in numbers.items()
        if name in NEUTRAL and set(each) != {NEUTRAL[name]}
    }
    if steps and any(numbers["step_size"]):
        penalty = Huber(numbers["delta"])
        override |= {"penalty": penalty, "steps": steps, "step_size": numbers["step_size"]}
    return override


def _rounded(numbers: Tensor) -> list[float]:
    return [round(float(f"{number:.{DIGITS}g}"), 5) + 0.0 for number in numbers.tolist()]
