"""Graphs held as arrays: npz files, PyTorch Geometric's `Data`, and Planetoid by name."""

import os
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._support.errors import InputError, import_extra
from ..names import listing, quote
from .graph import ALL, LARGEST, Parts, check_size, sparse_module

MAX_UNPACKED_BYTES = 4 * 2**30
PLANETOID = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}
_MASKS = {"train_mask": "train", "val_mask": "validation", "test_mask": "test"}
_LABELS = ("labels", "y", "node_labels")
_FEATURES = ("x", "features", "node_features", "attr_matrix")
_EDGES = ("edge_index", "edges")


def read_npz(path: Path) -> Parts:
    """Only the arrays that are needed are opened, and none by unpickling."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"The file is over the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
        with np.load(path, allow_pickle=False) as arrays:
            return _from_arrays(arrays)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror or error}.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        MemoryError,
    ) as error:
        if "pickle" in str(error):
            raise InputError(
                "The graph is stored as pickled objects, which can run code and are never loaded. "
                "Save plain arrays named x, edge_index and y."
            ) from error
        raise InputError(f"The npz file is damaged: {error}.") from error


def _from_arrays(arrays: Mapping[str, np.ndarray]) -> Parts:
    adjacency, features = _csr(arrays, "adj"), _csr(arrays, "attr")
    if adjacency is None:
        edges = _first(arrays, _EDGES, "edges")
        edges = edges.T if edges.ndim == 2 and len(edges) != 2 else edges
    else:
        edges = np.stack(adjacency.nonzero())
    if features is not None:
        check_size(*features.shape)
    masks = {part: arrays[key] for key, part in _MASKS.items() if key in arrays}
    weighted = adjacency is not None and not np.isin(adjacency.data, (0, 1)).all()
    return Parts(
        features=_first(arrays, _FEATURES, "features") if features is None else features.toarray(),
        edges=edges,
        labels=_first(arrays, _LABELS, "labels"),
        note="npz" + "; edge weights ignored" * weighted,
        masks=masks,
        # Published results on files of this layout are for the largest component.
        subset=LARGEST if adjacency is not None and not masks else ALL,
    )


def _csr(arrays: Mapping[str, np.ndarray], name: str) -> Any:
    for prefix in (f"{name}_", f"{name}_matrix."):
        if f"{prefix}indptr" in arrays:
            *stored, shape = (
                arrays[prefix + key] for key in ("data", "indices", "indptr", "shape")
            )
            matrix = sparse_module().csr_matrix(tuple(stored), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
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
        elif key not in _MASKS:
            raise InputError(
                f"A graph needs the tensors x, edge_index and y; this {type(data).__name__} has "
                f"no {key}."
            )
    ignored = [key for key in ("edge_attr", "edge_weight") if getattr(data, key, None) is not None]
    warnings = [f"The graph's {key} is ignored: an added edge would have none." for key in ignored]
    if data.is_directed():
        warnings.append(
            "The graph is directed. Models and attacks see each edge in both directions."
        )
    masks = {part: arrays[key] for key, part in _MASKS.items() if key in arrays}
    found = arrays["x"], arrays["edge_index"], arrays["y"]
    return Parts(*found, note="PyTorch Geometric", masks=masks, warnings=warnings)


def read_planetoid(wanted: str) -> Parts:
    """`wanted` is a name, which is downloaded once, or a folder of that name with `raw` in it."""
    folder = Path(os.path.expanduser(wanted))  # noqa: PTH111 (Path's raises for an unknown user)
    if wanted.lower() in PLANETOID and not (folder / "raw").is_dir():
        folder = Path(torch.hub.get_dir(), "planetoid", PLANETOID[wanted.lower()])
    elif folder.name.lower() not in PLANETOID or not (folder / "raw").is_dir():
        raise InputError(
            f"{quote(wanted)} is not one of {listing(PLANETOID.values())}, nor a folder of such a "
            "name with the files in its folder 'raw'."
        )
    else:
        return _parse_planetoid(folder)
    datasets = import_extra("torch_geometric.datasets", "graphs", "Reading Planetoid")
    try:
        datasets.Planetoid(str(folder.parent), folder.name)
    except Exception as error:  # its downloaders share no base class of errors
        raise InputError(f"{folder.name} could not be downloaded: {error}") from error
    return _parse_planetoid(folder)


def _parse_planetoid(folder: Path) -> Parts:
    """Unlike PyG's `Planetoid`, its parser writes nothing into the folder."""
    readers = import_extra("torch_geometric.io", "graphs", "Reading Planetoid")
    try:
        parts = from_geometric(readers.read_planetoid_data(str(folder / "raw"), folder.name))
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"The Planetoid files cannot be read: {error}") from error
    parts.note = "Planetoid"
    return parts
