"""Tell the kinds of graph apart, and read those in npz files, `Data` objects or Planetoid."""

import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import numpy as np
import torch
from numpy.lib import format as npy

from ..._support.errors import InputError
from ..._support.files import DAMAGED_ARCHIVE, expanded
from ..names import listing, quote
from .graph import ALL, LARGEST, Graph, Parts, assemble, check_size, dense, sparse_matrix
from .planetoid import read_planetoid
from .tables import find_tables, read_tables

PLANETOID_PREFIX, SYNTHETIC = "planetoid:", "synthetic"
MAX_UNPACKED_BYTES = 4 * 2**30
_MASKS = {"train_mask": "train", "val_mask": "validation", "test_mask": "test"}
_LABELS = ("labels", "y", "node_labels")
_FEATURES = ("x", "features", "node_features", "attr_matrix")
_EDGES = ("edge_index", "edges")


def is_graph(source: Any) -> bool:
    """Whether the source can only be a graph. It reads no file."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source).lower()
        return name.startswith(PLANETOID_PREFIX) or name.endswith(".npz")
    if isinstance(source, dict):
        return "edges" in source and not source.keys().isdisjoint(("nodes", "labels"))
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
    path = Path(expanded(source))
    if source == SYNTHETIC and not os.path.lexists(path):
        return None
    if not os.fspath(source) or not os.path.lexists(path):
        raise InputError(
            f"There is no file or folder {quote(os.fspath(source))}. A graph is an npz file, a "
            f"folder with edges.csv and nodes.csv, {PLANETOID_PREFIX}Cora or {SYNTHETIC}."
        )
    if any(any(path.glob(f"{above}ind.*.graph")) for above in ("", "raw/", "*/raw/")):
        raise InputError(
            f"These are Planetoid files. Give {PLANETOID_PREFIX}FOLDER, where FOLDER is the one "
            "that holds 'raw'."
        )
    return find_tables(path)


def _read_named(source: str) -> Parts:
    if source.lower().startswith(PLANETOID_PREFIX):
        return read_planetoid(source[len(PLANETOID_PREFIX) :])
    if source == SYNTHETIC:
        return synthetic()
    return read_npz(Path(expanded(source)))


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


def read_npz(path: Path) -> Parts:
    """Only the arrays that are needed are opened, and none by unpickling."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"The file is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
            _check_shapes(archive)
        with np.load(path, allow_pickle=False) as arrays:
            return _from_arrays(arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror or error}.") from error
    except (MemoryError, *DAMAGED_ARCHIVE) as error:
        if "pickle" in str(error):
            raise InputError(
                "The graph is stored as pickled objects, which can run code and are never loaded. "
                "Save plain arrays named x, edge_index and y."
            ) from error
        raise InputError(f"The npz file is damaged: {error!s:.300}.") from error


def _check_shapes(archive: zipfile.ZipFile) -> None:
    """An array's header gives its size, so one that is too large is never unpacked."""
    for member in archive.namelist():
        name = member.removesuffix(".npy")
        if name in (*_FEATURES, *_EDGES, *_LABELS) or name.endswith(("indices", "indptr")):
            with archive.open(member) as file:
                is_first = npy.read_magic(file) == (1, 0)
                shape = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
                    file
                )[0]
            size, rows = math.prod(shape), (*shape, 1)[0]
            if name in _EDGES or (name.startswith("adj") and name.endswith("indices")):
                check_size(0, edges=size // (4 if name in _EDGES else 2))  # listed both ways
            elif not name.endswith("indices"):
                check_size(rows - name.endswith("indptr"), size // max(rows, 1))


def _from_arrays(arrays: Mapping[str, np.ndarray]) -> Parts:
    adjacency, features = _csr(arrays, "adj"), _csr(arrays, "attr")
    if adjacency is None:
        edges = _first(arrays, _EDGES, "edges")
        edges = edges.T if edges.ndim == 2 and len(edges) != 2 else edges
    else:
        edges = np.stack(adjacency.nonzero())
    if features is not None:
        features = dense(features)
    elif any(key in arrays for key in _FEATURES):
        features = _first(arrays, _FEATURES, "features")
    masks = {part: np.asarray(arrays[key]) for key, part in _MASKS.items() if key in arrays}
    weighted = adjacency is not None and not np.isin(adjacency.data, (0, 1)).all()
    return Parts(
        features=features,
        edges=edges,
        labels=_first(arrays, _LABELS, "labels"),
        note="npz" + "; edge weights ignored" * weighted,
        masks=masks,
        # Published results on files of this layout are for the largest component.
        subset=LARGEST if adjacency is not None and not masks else ALL,
        warnings=_about_unread(arrays) if features is None else [],
    )


def _about_unread(arrays: Mapping[str, np.ndarray]) -> list[str]:
    """The features may be there under a name that is not known."""
    known = (*_LABELS, *_EDGES, *_MASKS)
    unread = [key for key in arrays if key not in known and not key.startswith("adj_")]
    advice = f"The file's {listing(unread)} went unread. If that holds features, name it 'x'."
    return [advice] if unread else []


def _csr(arrays: Mapping[str, np.ndarray], name: str) -> Any:
    for prefix in (f"{name}_", f"{name}_matrix."):
        if f"{prefix}indptr" in arrays:
            *stored, shape = (
                arrays[prefix + key] for key in ("data", "indices", "indptr", "shape")
            )
            return sparse_matrix(*stored, shape=shape)
    return None


def _first(arrays: Mapping[str, np.ndarray], keys: tuple[str, ...], kind: str) -> np.ndarray:
    for key in keys:
        if key in arrays:
            return np.asarray(arrays[key])
    raise InputError(f"The file has no {kind}, such as {keys[0]!r}. It holds {listing(arrays)}.")


def from_geometric(data: Any) -> Parts:
    if isinstance(data, torch.utils.data.Dataset):
        if len(data) != 1:  # type: ignore[arg-type]
            raise InputError("The data set must hold one graph, whose nodes are classified.")
        data = data[0]
    arrays = {}
    for key in ("x", "edge_index", "y", *_MASKS):
        if isinstance(tensor := getattr(data, key, None), torch.Tensor):
            tensor = tensor.detach().cpu().to_dense()
            arrays[key] = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        elif key == "x" and tensor is not None:
            raise InputError(f"A graph's x must be a tensor; got {type(tensor).__name__}.")
    if not {"edge_index", "y"} <= arrays.keys():
        missing = " and no ".join(key for key in ("x", "edge_index", "y") if key not in arrays)
        raise InputError(
            "A graph needs the tensors edge_index and y, and x if its nodes have features; this "
            f"{type(data).__name__} has no {missing}."
        )
    ignored = [key for key in ("edge_attr", "edge_weight") if getattr(data, key, None) is not None]
    warnings = [f"The graph's {key} is ignored: an added edge would have none." for key in ignored]
    with catch_warnings(action="ignore"):  # without x, PyG warns that it guesses the node count
        directed = data.is_directed()
    if directed:
        warnings.append(
            "The graph is directed. Models and attacks see each edge in both directions."
        )
    masks = {part: arrays[key] for key, part in _MASKS.items() if key in arrays}
    found = arrays.get("x"), arrays["edge_index"], arrays["y"]
    return Parts(*found, note="PyTorch Geometric", masks=masks, warnings=warnings)
