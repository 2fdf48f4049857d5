"""Splits of the nodes, and training on the clean graph."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..._data.graphs import Graph, Split
from ..._models.networks import NETWORKS
from ..._support.files import write_whole
from ...attacks.graph._flips import both_ways

HELD_SHARE = 0.1  # for training, and as much for validation
EPOCHS, PATIENCE = 200, 30
LEARNING_RATE, WEIGHT_DECAY = 0.01, 5e-4
SPARSE_BELOW = 0.05
NEGLIGIBLE = 1e-9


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
    with _seeded(0, torch.device("cpu")):
        return NETWORKS[name](graph.features.shape[1], len(graph.classes))


def trained(
    name: str, graph: Graph, split: Split, seed: int, device: torch.device, cache: Path | None
) -> nn.Module:
    """The named network on the CPU, from `cache` if it has been trained before."""
    with _seeded(seed, device):
        network = NETWORKS[name](graph.features.shape[1], len(graph.classes))
        if cache is not None:
            with suppress(OSError, SafetensorError):  # absent or damaged
                network.load_state_dict(load_file(cache))
                return network.eval()
        _fit(network.to(device), graph, split, device)
    network.cpu().eval()
    if cache is not None:
        cache.parent.mkdir(exist_ok=True)
        content = save(network.state_dict(), metadata={"format": "pt"})
        write_whole(cache, lambda path: path.write_bytes(content))
    return network


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    cards = range(torch.cuda.device_count()) if device.type == "cuda" else []
    with torch.random.fork_rng(cards):
        torch.default_generator.manual_seed(seed)
        if cards:
            torch.cuda.manual_seed_all(seed)
        yield


@torch.enable_grad()
def _fit(network: nn.Module, graph: Graph, split: Split, device: torch.device) -> None:
    """Keep the weights with the least validation loss. Test nodes' labels are never read."""
    x, labels = graph.features.float().to(device), graph.labels.to(device)
    if x.count_nonzero() < SPARSE_BELOW * x.numel() and device.type != "mps":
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
