"""The splits of the nodes, and the models of each split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..._data.graphs import Graph, Split
from ..._models.graph import frozen_copy
from ..._reports.records import PLAIN
from ..._runs.baselines import name_baselines
from ..._support.errors import InputError
from ..._support.seeds import derive_seed, sample
from ...attacks.graph._flips import NO_FLIPS, TargetNodes
from ...defences._stack import defences_of, put_on
from ..registry import GRAPH_MODELS
from .training import random_split, trained

RIVALS, BLIND = ("gcn", "soft-median", "mlp"), "mlp"
DEFAULT_SPLITS, MOST_SPLITS = 5, 100
MODELS_FOLDER = "models"

Entry = str | nn.Module  # the name of a network to train, or the user's own


def check_entries(model: Any, baselines: Any) -> dict[str, Entry]:
    if not isinstance(model, nn.Module) and not (
        isinstance(model, str) and model.lower() in GRAPH_MODELS
    ):
        raise InputError(
            f"for a graph, the model is {' or '.join(GRAPH_MODELS)}, or from Python a "
            f"torch.nn.Module; got {model!r:.60}"
        )
    for name, rival in (baselines := name_baselines(baselines)).items():
        if not isinstance(rival, nn.Module) and rival not in RIVALS:
            raise InputError(
                f"unknown baseline for graphs {rival!r:.60}; choose from {', '.join(RIVALS)}"
            )
        if isinstance(rival, nn.Module) and defences_of(rival):
            raise InputError(
                f"the {name} baseline has the defence, but a graph's baselines run without it. "
                "Evaluate it as the model, or `restore` it."
            )
    return {PLAIN: model.lower() if isinstance(model, str) else model, **baselines}


def choose_splits(
    graph: Graph, entries: Mapping[str, Entry], count: int | None, seed: int
) -> tuple[list[Split], str]:
    """The splits, and a phrase that says where they come from."""
    if count is not None and count > MOST_SPLITS:
        raise InputError(f"splits must be at most {MOST_SPLITS}; got {count}")
    if any(isinstance(entry, nn.Module) for entry in entries.values()):
        if count not in (None, 1) or len(graph.splits) > 1:
            raise InputError(
                "a model of your own was trained on one split: give the data that split's masks "
                "alone, and leave out `splits`"
            )
        if graph.splits:
            return [graph.splits[0]], "the data's own split"
        return [Split(NO_FLIPS, NO_FLIPS, (graph.labels >= 0).nonzero()[:, 0])], "no split"
    count = count or max(DEFAULT_SPLITS * (len(graph.splits) < 2), len(graph.splits))
    if graph.splits:
        splits = [graph.splits[index % len(graph.splits)] for index in range(count)]
        return splits, f"the data's own, with {count} training seed{'s' * (count > 1)}"
    splits = [random_split(graph, derive_seed(seed, "split", index)) for index in range(count)]
    if not len(splits[0].test):
        raise InputError("no class has the three labelled nodes that a split needs")
    return splits, f"{count} at random, with 10% of each class to train and 10% to validate"


@dataclass
class SplitModels:
    graph: Graph
    entries: Mapping[str, Entry]
    splits: list[Split]
    limit: int | None
    seed: int
    device: torch.device
    folder: Path | None
    _latest: dict[int, dict[str, nn.Module]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        can_train = all(len(split.train) for split in self.splits)
        if not can_train and any(isinstance(entry, str) for entry in self.entries.values()):
            raise InputError("the data marks no training nodes, so no model can be trained on it")
        # No defence of the edges is worth having if ignoring them does better.
        if can_train and BLIND not in self.entries.values():
            self.entries = {**self.entries, BLIND: self.entries.get(BLIND, BLIND)}

    def tested(self, index: int) -> TargetNodes:
        nodes, labels = self.splits[index].test, self.graph.labels
        nodes = nodes[sample(len(nodes), self.limit, derive_seed(self.seed, "sample", index))]
        return TargetNodes(len(labels), self.graph.pairs, nodes, labels[nodes])

    def of_split(self, index: int) -> dict[str, nn.Module]:
        if index not in self._latest:
            models = {name: self._model(entry, index) for name, entry in self.entries.items()}
            self._latest = {index: models}
        return self._latest[index]

    @cached_property
    def _origin(self) -> str:
        """In file names, so that weights from another graph or seed are never loaded."""
        return f"{derive_seed(self.seed, self.graph.digest()):08x}"

    def _model(self, entry: Entry, index: int) -> nn.Module:
        if isinstance(entry, nn.Module):
            return put_on(frozen_copy(entry), ()).cpu()
        name = f"{entry}-{index}-{self._origin}.safetensors"
        cache = self.folder and self.folder / MODELS_FOLDER / name
        seed = derive_seed(self.seed, "training", index)
        return trained(entry, self.graph, self.splits[index], seed, self.device, cache)
