"""The splits of the nodes, and the models of each split, trained on the clean graph."""

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..._data.graphs import Graph, Split
from ..._models.graph import frozen_copy
from ..._models.networks import NETWORKS
from ..._reports.records import PLAIN
from ..._runs.baselines import name_baselines
from ..._support.devices import seeded
from ..._support.errors import InputError
from ..._support.files import write_whole
from ..._support.seeds import derive_seed, sample
from ...attacks.graph._flips import NO_FLIPS, TargetNodes, both_ways
from ...defences._stack import defences_of, put_on
from ..registry import GRAPH_MODELS

RIVALS, BLIND = ("gcn", "soft-median", "mlp"), "mlp"
DEFAULT_SPLITS, MOST_SPLITS = 5, 100
MODELS_FOLDER = "models"

Entry = str | nn.Module  # the name of a network to train, or the user's own
HELD_SHARE = 0.1  # for training, and as much for validation
EPOCHS, PATIENCE = 200, 30
LEARNING_RATE, WEIGHT_DECAY = 0.01, 5e-4
SPARSE_BELOW = 0.05
NEGLIGIBLE = 1e-9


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


def random_split(graph: Graph, seed: int) -> Split:
    """10% of each class for training, 10% for validation and the rest for testing."""
    draws = np.random.RandomState(seed)  # a stream that NumPy promises not to change
    parts: list[list[torch.Tensor]] = [[], [], []]
    for label in range(len(graph.classes)):
        nodes = (graph.labels == label).nonzero()[:, 0]
        nodes, held = nodes[draws.permutation(len(nodes))], math.ceil(HELD_SHARE * len(nodes))
        for part, chosen in zip(parts, nodes.tensor_split([held, 2 * held]), strict=True):
            part.append(chosen)
    return Split(*(torch.cat(part).sort().values for part in parts))


def untrained(name: str, graph: Graph) -> nn.Module:
    with seeded(0, torch.device("cpu")):
        return NETWORKS[name](graph.features.shape[1], len(graph.classes))


def trained(
    name: str, graph: Graph, split: Split, seed: int, device: torch.device, cache: Path | None
) -> nn.Module:
    """The named network on the CPU, from `cache` if it has been trained before."""
    with seeded(seed, device):
        network = NETWORKS[name](graph.features.shape[1], len(graph.classes))
        if cache is not None:
            with suppress(OSError, SafetensorError, RuntimeError):  # absent or damaged
                (stored := copy.deepcopy(network)).load_state_dict(load_file(cache))
                return stored.eval()
        _fit(network.to(device), graph, split, device)
    network.cpu().eval()
    if cache is not None:
        cache.parent.mkdir(exist_ok=True)
        content = save(network.state_dict(), metadata={"format": "pt"})
        write_whole(cache, lambda path: path.write_bytes(content))
    return network


@torch.enable_grad()
def _fit(network: nn.Module, graph: Graph, split: Split, device: torch.device) -> None:
    """Keep the weights with the least validation loss. Test nodes' labels are never read."""
    x, labels = graph.features.float().to(device), graph.labels.to(device)
    if not x.is_sparse and x.count_nonzero() < SPARSE_BELOW * x.numel():
        x = x.to_sparse()
    edges = both_ways(graph.pairs).to(device)
    watched = split.validation if len(split.validation) else split.train
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    least, best_epoch, best = math.inf, 0, copy.deepcopy(network.state_dict())
    for epoch in range(EPOCHS):
        optimiser.zero_grad()
        logits = network.train()(x, edges)
        nn.functional.cross_entropy(logits[split.train], labels[split.train]).backward()
        optimiser.step()
        with torch.no_grad():
            loss = nn.functional.cross_entropy(network.eval()(x, edges)[watched], labels[watched])
        if loss < least:
            least, best_epoch, best = float(loss), epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= PATIENCE:
            break
    # Decay leaves unused weights so small that a CPU is many times slower on their products.
    network.load_state_dict({name: each * (each.abs() > NEGLIGIBLE) for name, each in best.items()})
