"""The citation graphs of Yang et al. 2016. Their files are pickles, which are read as data."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._support.downloads import Download, DownloadError
from ..._support.errors import InputError
from ..._support.files import MALFORMED, expanded
from ..files import read_bytes
from ..names import listing, quote
from .graph import Parts, check_size, dense, sparse_matrix

NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}
SOURCE = "https://raw.githubusercontent.com/kimiyoung/planetoid/master/data"
VALIDATION_NODES = 500
SHA256 = {
    "cora": {
        "tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
        "allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
        "y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
        "ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
        "ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
        "graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
        "test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    },
    "citeseer": {
        "tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
        "allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
        "y": "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
        "ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
        "ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
        "graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
        "test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
    },
    "pubmed": {
        "tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
        "allx": "508e538e2abdccdd54c4d3e9f49d638b4af7107d85845f66ddea5a5152658b7e",
        "y": "e6c807633307a07ed659249006536a147c7999c797f11a2560752990181b41b3",
        "ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
        "ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
        "graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
        "test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
    },
}


def read_planetoid(wanted: str) -> Parts:
    """`wanted` is a name, which is downloaded once, or a folder of that name with `raw` in it."""
    paths = _files(wanted)
    try:
        return _parse({part: read_bytes(path) for part, path in paths.items()})
    except (pickle.UnpicklingError, EOFError, *MALFORMED) as error:
        raise InputError(f"Planetoid's {quote(wanted)} cannot be read: {error!s:.300}") from error


def _files(wanted: str) -> dict[str, Path]:
    folder = Path(expanded(wanted))
    name = folder.name.lower()
    if name in NAMES and (folder / "raw").is_dir():
        return {part: folder / f"raw/ind.{name}.{part}" for part in SHA256[name]}
    if wanted.lower() not in NAMES:
        raise InputError(
            f"{quote(wanted)} is not one of {listing(NAMES.values())}, nor a folder of such a "
            "name with the files in its folder 'raw'."
        )
    return {part: _fetch(name, part) for part in SHA256[name]}


def _fetch(name: str, part: str) -> Path:
    download = Download(f"{SOURCE}/ind.{name}.{part}", f"sha256:{SHA256[name][part]}")
    earlier = Path(torch.hub.get_dir(), "planetoid", NAMES[name], "raw", download.path.name)
    try:
        # Release 0.1.0 kept them there.
        return earlier if download.is_at(earlier) else download.fetch()
    except DownloadError as error:
        raise InputError(
            f"{NAMES[name]} could not be downloaded ({error}). Name a copy as planetoid:FOLDER."
        ) from error


def _parse(files: dict[str, bytes]) -> Parts:
    """The nodes that have a row in "allx" come first. CiteSeer has a few with no row at all."""
    test = np.array(files.pop("test.index").split(), np.int64)
    stored = {part: _contents(data) for part, data in files.items()}
    edges = [(a, b) for a, others in stored.pop("graph").items() for b in others if a != b]
    arrays = {part: _array(each) for part, each in stored.items()}
    nodes, trained = np.arange(len(arrays["allx"])), len(arrays["y"])
    count, places = int(test.max()) + 1, np.concatenate((nodes, test))
    check_size(count, arrays["allx"].shape[1])
    features, labels = np.zeros((count, arrays["allx"].shape[1]), np.float32), np.zeros(count, int)
    features[places] = np.concatenate((arrays["allx"], arrays["tx"]))
    labels[places] = np.concatenate((arrays["ally"], arrays["ty"])).argmax(1)
    held = {"train": nodes[:trained], "validation": nodes[trained:][:VALIDATION_NODES]}
    masks = {part: np.isin(np.arange(count), x) for part, x in (held | {"test": test}).items()}
    return Parts(features, np.array(edges).T, labels, "Planetoid", masks=masks)


class _Stored(dict[Any, Any]):
    """Stands for every class and function that a pickle names, and keeps what it was given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Stored]:
        return _Stored


def _contents(data: bytes) -> Any:
    # The unpickler would reserve whatever memory a damaged file asks for.
    if any("PUT" in op.name and int(at or 0) > len(data) for op, at, _ in pickletools.genops(data)):
        raise ValueError("a file is damaged")
    return _DataUnpickler(io.BytesIO(data), encoding="latin1").load()


def _array(stored: _Stored) -> np.ndarray:
    """From the state of a SciPy CSR matrix or of a NumPy array."""
    if isinstance(state := stored.state, dict):
        parts = (_array(state[key]) for key in ("data", "indices", "indptr"))
        return dense(sparse_matrix(*parts, shape=state["_shape"]))
    _, shape, kind, by_column, content = state
    content = content.encode("latin1") if isinstance(content, str) else content
    values = np.frombuffer(content, kind.state[1] + kind.arguments[0])
    return values.reshape(shape, order="F" if by_column else "C")
