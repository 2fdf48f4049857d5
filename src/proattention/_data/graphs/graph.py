"""The one shape that every graph is read into, and the limits on its size."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._support.errors import InputError, import_extra
from ..label_map import usual_spellings

MAX_NODES = 5_000_000
MAX_EDGES = 50_000_000
MAX_FEATURE_CELLS = 500_000_000
MAX_CLASSES = 1000
DENSE_ONE_HOT = 2048  # nodes; above that, one-hot features are a sparse tensor
UNLABELLED = -1
ALL, LARGEST = "all", "largest"
_NO_FEATURES = (
    "No node features were found, so each node has a one-hot vector, which says only which node it "
    "is. The models can then learn from the edges alone."
)


class Split(NamedTuple):
    """Positions of nodes."""

    train: Tensor
    validation: Tensor
    test: Tensor


@dataclass(frozen=True)
class Graph:
    """An undirected graph without self-loops, whose nodes have features and mostly labels."""

    features: Tensor  # (nodes, features); sparse if they are one-hot and many
    pairs: Tensor  # (2, edges): each edge once, lower node first, in order
    labels: Tensor  # positions in `classes`, or UNLABELLED
    classes: Sequence[str]
    ids: Sequence[int | str]  # what the source calls each node
    splits: Sequence[Split]  # those that came with the data
    name: str
    description: str
    warnings: Sequence[str]

    def digest(self) -> str:
        digest = hashlib.sha256(ascii(self.ids).encode())
        nodes = (part for split in self.splits for part in split)
        features = self.features.indices() if self.features.is_sparse else self.features
        for tensor in (features, self.pairs, self.labels, *nodes):
            digest.update(str(tensor.shape).encode())
            digest.update(tensor.contiguous().numpy().tobytes())
        return digest.hexdigest()


@dataclass
class Parts:
    """A graph as a reader found it: maybe directed, with loops, repeats and separate pieces."""

    features: np.ndarray | None
    edges: np.ndarray  # (2, edges)
    labels: np.ndarray  # whole numbers, negative or NaN if unknown; or names, "" if unknown
    note: str
    ids: Sequence[int | str] | None = None
    masks: dict[str, np.ndarray] = field(default_factory=dict)  # by the fields of `Split`
    subset: str = ALL  # unless the user says otherwise
    warnings: list[str] = field(default_factory=list)


def check_size(nodes: int, features: int = 0, edges: int = 0) -> None:
    sizes = {
        "nodes": (nodes, MAX_NODES),
        "edges": (edges, MAX_EDGES),
        "feature values": (nodes * features, MAX_FEATURE_CELLS),
    }
    for kind, (size, most) in sizes.items():
        if size > most:
            raise InputError(f"The graph is over the limit of {most:,} {kind}.")


def assemble(parts: Parts, name: str, subset: str | None) -> Graph:
    if subset not in (None, ALL, LARGEST):
        raise InputError(
            f"For a graph, --subset is '{ALL}' or '{LARGEST}' (its largest component)."
        )
    given, edges = parts.features, parts.edges
    features = None if given is None or not given.size else _checked_features(given)
    nodes = len(np.atleast_1d(parts.labels) if features is None else features)
    _check_edges(edges, nodes)
    labels, classes = _classes(parts.labels, nodes)
    pairs, changes = _undirected(edges.astype(np.int64), nodes)
    kept = _largest(pairs, nodes) if (subset or parts.subset) == LARGEST else np.ones(nodes, bool)
    if not kept.all():
        changes.append(f"the largest component of {nodes:,} nodes (--subset all keeps them all)")
        pairs = (kept.cumsum() - 1)[pairs[:, kept[pairs[0]]]]
        features, labels = None if features is None else features[kept], labels[kept]
    if len(np.unique(labels[labels != UNLABELLED])) < 2:
        raise InputError("The nodes' labels must hold at least two classes.")
    x = _one_hot(kept) if features is None else torch.from_numpy(features)
    sizes = (
        f"{len(x):,} nodes, {pairs.shape[1]:,} edges, {x.shape[1]:,} "
        f"{'one-hot ' * (features is None)}features, {len(classes)} classes"
    )
    ids = range(nodes) if parts.ids is None else parts.ids
    return Graph(
        features=x,
        pairs=torch.from_numpy(pairs),
        labels=torch.from_numpy(labels),
        classes=classes,
        ids=[ids[node] for node in np.flatnonzero(kept).tolist()],
        splits=_splits(parts.masks, kept, labels != UNLABELLED),
        name=name,
        description="; ".join([f"{name}: {parts.note}", *changes, sizes]),
        warnings=[_NO_FEATURES] * (features is None) + parts.warnings,
    )


def _one_hot(kept: np.ndarray) -> Tensor:
    """The kept rows of the identity matrix. A user's own model may need them dense."""
    columns = torch.from_numpy(np.flatnonzero(kept))
    places, shape = torch.stack((torch.arange(len(columns)), columns)), (len(columns), len(kept))
    x = torch.sparse_coo_tensor(places, torch.ones(len(columns)), shape, check_invariants=False)
    return x.to_dense() if len(kept) <= DENSE_ONE_HOT else x.coalesce()


def _checked_features(features: np.ndarray) -> np.ndarray:
    if features.ndim != 2 or 0 in features.shape or features.dtype.kind not in "biuf":
        raise InputError(
            "The features must be numbers with a row for each node; got "
            f"{features.dtype} of shape {features.shape}."
        )
    check_size(*features.shape)
    with np.errstate(over="ignore"):
        features = features.astype(np.float32)
    if not (finite := np.isfinite(features).all(axis=1)).all():
        raise InputError(f"Node {finite.argmin()} has a feature that is missing or infinite.")
    return features


def _check_edges(edges: np.ndarray, nodes: int) -> None:
    if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu":
        raise InputError(
            "The edges must be whole numbers of shape (2, edges); got "
            f"{edges.dtype} of shape {edges.shape}."
        )
    check_size(nodes, edges=edges.shape[1])
    if not (edges[0] != edges[1]).any():
        raise InputError("The graph has no edges between two nodes.")
    if edges.min() < 0 or edges.max() >= nodes:
        outside = edges.min() if edges.min() < 0 else edges.max()
        raise InputError(f"An edge names node {outside}, but the nodes are 0 to {nodes - 1}.")


def _classes(given: np.ndarray, nodes: int) -> tuple[np.ndarray, list[str]]:
    """Class numbers stay as they are, since a user's model was trained on them."""
    if given.shape not in ((nodes,), (nodes, 1)):
        raise InputError(f"There must be one label for each of {nodes:,} nodes; got {given.shape}.")
    given = given.reshape(nodes)
    if given.dtype.kind in "US":
        usual = usual_spellings(written := given.astype(str).tolist())
        found, labels = np.unique([usual[name] for name in written], return_inverse=True)
        names, labels = [str(name) for name in found if name], labels - int(found[0] == "")
    elif given.dtype.kind in "biuf":
        numbers = np.nan_to_num(given.astype(np.float64), nan=UNLABELLED).clip(
            UNLABELLED, MAX_CLASSES
        )
        if (numbers % 1).any():
            raise InputError("The labels must be classes, not fractions.")
        labels = numbers.astype(np.int64)
        names = [str(number) for number in range(labels.max() + 1)]
    else:
        raise InputError(f"The labels must be whole numbers or names; got {given.dtype}.")
    if len(names) > MAX_CLASSES:
        raise InputError(f"The labels are over the limit of {MAX_CLASSES:,} classes.")
    return labels.astype(np.int64), names


def _undirected(edges: np.ndarray, nodes: int) -> tuple[np.ndarray, list[str]]:
    loops = edges[0] == edges[1]
    first, second = edges[:, ~loops]
    keys = np.unique(np.minimum(first, second) * nodes + np.maximum(first, second))
    changes = ["made undirected"] * (len(np.unique(first * nodes + second)) < 2 * len(keys))
    changes += [f"self-loops dropped: {loops.sum():,}"] * bool(loops.any())
    return np.stack(np.divmod(keys, nodes)), changes


def _scipy_sparse(name: str = "") -> Any:
    return import_extra(f"scipy.sparse{name}", "graphs", "Reading a graph")


def sparse_matrix(*parts: np.ndarray, shape: Any) -> Any:
    """From the data, indices and indptr of CSR."""
    matrix = _scipy_sparse().csr_matrix(parts, shape=tuple(shape))
    matrix.check_format(full_check=True)
    # SciPy skips this check if the last is not above 0, and then corrupts its memory.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("indptr must not decrease")
    return matrix


def dense(matrix: Any) -> np.ndarray:
    check_size(*matrix.shape)
    return matrix.toarray()


def _largest(pairs: np.ndarray, nodes: int) -> np.ndarray:
    matrix = _scipy_sparse().coo_matrix((np.ones(pairs.shape[1]), tuple(pairs)), (nodes, nodes))
    _, pieces = _scipy_sparse(".csgraph").connected_components(matrix, directed=False)
    return pieces == np.bincount(pieces).argmax()


def _splits(masks: dict[str, np.ndarray], kept: np.ndarray, labelled: np.ndarray) -> list[Split]:
    """A mask has a column for each split, or one for all of them."""
    if not masks:
        return []
    if "test" not in masks:
        raise InputError("The data marks training or validation nodes, but no test nodes.")
    for name, mask in masks.items():
        if mask.ndim not in (1, 2) or len(mask) != len(kept) or not np.isin(mask, (0, 1)).all():
            raise InputError(f"The {name} mask must hold True or False for each node.")
    columns = [
        masks.get(name, np.zeros(len(kept))).reshape(len(kept), -1) for name in Split._fields
    ]
    if len({column.shape[1] for column in columns} - {1}) > 1:
        raise InputError("The masks disagree on the number of splits.")
    train, validation, test = (
        mask[kept].astype(bool) & labelled[:, None] for mask in np.broadcast_arrays(*columns)
    )
    if ((train | validation) & test).any():
        raise InputError("Some test nodes are also training or validation nodes.")
    if not test.size or not test.any(axis=0).all():
        raise InputError("There are no labelled test nodes.")
    return [
        Split(*(torch.from_numpy(np.flatnonzero(mask)) for mask in each))
        for each in zip(train.T, validation.T, test.T, strict=True)
    ]
