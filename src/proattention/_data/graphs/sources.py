"""Tell the kinds of graph apart, and read each."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._support.errors import InputError
from ..names import quote
from .arrays import from_geometric, read_npz, read_planetoid
from .graph import Graph, Parts, assemble
from .tables import find_tables, read_tables

PLANETOID_PREFIX, SYNTHETIC = "planetoid:", "synthetic"


def is_graph(source: Any) -> bool:
    """Whether the source can only be a graph. It reads no file."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source).lower()
        return name.startswith(PLANETOID_PREFIX) or name.endswith(".npz")
    if isinstance(source, dict):
        return {"edges", "nodes"} <= source.keys()
    return any(kind.__module__.startswith("torch_geometric.") for kind in type(source).__mro__)


def read_graph(
    source: Any,
    *,
    label_column: str | None = None,
    subset: str | None = None,
    encoding: str | None = None,
) -> Graph:
    named = isinstance(source, str | os.PathLike)
    name = (Path(source).name or os.fspath(source)) if named else type(source).__name__
    tables = _tables_of(source)
    if tables is not None:
        return assemble(read_tables(tables, label_column, encoding), name, subset)
    if label_column is not None or encoding is not None:
        raise InputError("--label-column and --encoding apply only to a graph held in tables.")
    parts = _read_named(os.fspath(source)) if named else from_geometric(source)
    return assemble(parts, name, subset)


def _tables_of(source: Any) -> Mapping[str, Any] | None:
    if isinstance(source, dict):
        return source
    if not isinstance(source, str | os.PathLike) or is_graph(source):
        return None
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)
    if source == SYNTHETIC and not os.path.lexists(path):
        return None
    if not os.fspath(source) or not os.path.lexists(path):
        raise InputError(
            f"There is no file or folder {quote(os.fspath(source))}. A graph is an npz file, a "
            f"folder with edges.csv and nodes.csv, {PLANETOID_PREFIX}Cora or {SYNTHETIC}."
        )
    if any(any(path.glob(f"{above}ind.*.graph")) for above in ("", "raw/", "*/raw/")):
        raise InputError(
            "Planetoid files are pickles, which can run code. If you trust these, give "
            f"{PLANETOID_PREFIX}FOLDER, where FOLDER is the one that holds 'raw'."
        )
    return find_tables(path)


def _read_named(source: str) -> Parts:
    if source.lower().startswith(PLANETOID_PREFIX):
        return read_planetoid(source[len(PLANETOID_PREFIX) :])
    if source == SYNTHETIC:
        return synthetic()
    return read_npz(Path(os.path.expanduser(source)))  # noqa: PTH111


def synthetic(nodes: int = 600, words: int = 200) -> Parts:
    """Like a citation graph: a node mostly links within its class, and its words hint at it."""
    draws, classes = np.random.RandomState(0), 4
    labels = np.arange(nodes) % classes
    on_topic = np.arange(words) % classes == labels[:, None]
    features = draws.random_sample((nodes, words)) < np.where(on_topic, 0.13, 0.04)
    first = np.tile(np.arange(nodes), 2)
    anywhere = draws.randint(nodes, size=len(first))
    alike = (anywhere - anywhere % classes + labels[first]) % nodes
    second = np.where(draws.random_sample(len(first)) < 0.85, alike, anywhere)
    pairs = np.stack((first, second))[:, first != second]
    return Parts(features, np.hstack((pairs, pairs[::-1])), labels, "generated, not real data")
