import hashlib
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.io import read_planetoid_data

from proattention._data.graphs import is_graph, planetoid, read_graph
from proattention._support.errors import InputError
from tests.data.samples import write_planetoid

X = [[0.5, 1], [0.25, 0], [1.5, 1], [2.5, 0], [0.75, 1]]
Y = [0, 1, 1, 0, 1]
PAIRS = [[0, 1], [0, 2], [1, 2], [3, 4]]
ARRAYS = {"x": np.array(X), "edge_index": np.array(PAIRS).T, "y": np.array(Y)}
NODES = "id,f1,f2,label\n0,0.5,1,0\n1,0.25,0,1\n2,1.5,1,1\n3,2.5,0,0\n4,0.75,1,1\n"
EDGES = "source,target\n0,1\n0,2\n1,2\n3,4\n"


def content(graph):
    return graph.features.tolist(), graph.pairs.T.tolist(), graph.labels.tolist()


def folder(path, **files):
    for name, text in ({"nodes": NODES, "edges": EDGES} | files).items():
        if text is not None:
            (path / f"{name}.csv").write_text(text)
    return path


def npz(path, **arrays):
    np.savez(path / "graph.npz", **arrays)
    return path / "graph.npz"


def csr(prefix, dense):
    matrix = scipy.sparse.csr_matrix(dense)
    return {prefix + key: getattr(matrix, key) for key in ("data", "indices", "indptr", "shape")}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("joint", ["_", "_matrix."])
def test_sparse_npz_is_made_undirected_and_cut_to_its_largest_component(tmp_path, joint):
    adjacency = np.zeros((5, 5))
    adjacency[[1, 0, 2, 1, 3, 2], [0, 2, 0, 2, 4, 2]] = 1
    unused = np.array([Trap(tmp_path / "ran")])
    path = npz(
        tmp_path, **csr(f"adj{joint}", adjacency), **csr(f"attr{joint}", X), labels=Y, names=unused
    )
    assert content(read_graph(path, subset="all")) == (X, PAIRS, Y)
    graph = read_graph(path)
    assert content(graph) == (X[:3], PAIRS[:3], Y[:3])
    assert "undirected; self-loops dropped: 1; the largest component of 5" in graph.description
    assert not (tmp_path / "ran").exists()


def test_pickles_are_not_loaded_unasked(tmp_path):
    trap = Trap(tmp_path / "ran")
    with pytest.raises(InputError, match="pickled"):
        read_graph(npz(tmp_path, **ARRAYS | {"y": np.array([trap])}))
    (tmp_path / "Cora/raw").mkdir(parents=True)
    (tmp_path / "Cora/raw/ind.cora.graph").write_bytes(pickle.dumps(trap))
    for path in (tmp_path, tmp_path / "Cora", tmp_path / "Cora/raw"):
        with pytest.raises(InputError, match="planetoid:FOLDER"):
            read_graph(path)
    assert not (tmp_path / "ran").exists()


def test_planetoid_reads_as_pytorch_geometric_reads_it_and_runs_no_code(tmp_path):
    write_planetoid(raw := tmp_path / "Cora/raw")
    graph = read_graph(f"planetoid:{raw.parent}")
    assert [len(part) for part in graph.splits[0]] == [2, 500, 2]
    assert graph.digest() == read_graph(read_planetoid_data(str(raw), "Cora")).digest()
    (raw / "ind.cora.graph").write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    with pytest.raises(InputError):
        read_graph(f"planetoid:{raw.parent}")
    assert [path.name for path in tmp_path.iterdir()] == ["Cora"]
    with pytest.raises(InputError, match="'PubMed'"):
        read_graph("planetoid:Karate")


def test_planetoid_by_name_is_used_only_if_its_checksums_match(tmp_path, monkeypatch):
    write_planetoid(served := tmp_path / "served")
    monkeypatch.setattr(planetoid, "SOURCE", served.as_uri())
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setenv("PROATTENTION_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    write_planetoid(tmp_path / "planetoid/Cora/raw")  # the cache of release 0.1.0
    with pytest.raises(InputError, match="does not match its checksum"):
        read_graph("planetoid:cora")
    for part in (sums := planetoid.SHA256["cora"]):
        content = (served / f"ind.cora.{part}").read_bytes()
        monkeypatch.setitem(sums, part, hashlib.sha256(content).hexdigest())
    (tmp_path / "planetoid/Cora/raw/ind.cora.ty").write_bytes(b"changed")
    assert len(read_graph("planetoid:cora").labels) == 504
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["ind.cora.ty"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": np.array([[0], [5]])}, "names node 5"),
        ({"edge_index": np.array([[0], [-1]])}, "names node -1"),
        ({"edge_index": np.array([[1], [1]])}, "no edges"),
        ({"edge_index": np.ones((2, 3))}, "whole numbers"),
        ({"x": np.array(X) * np.array([[1], [1], [np.nan], [1], [1]])}, "Node 2"),
        ({"x": np.ones(5)}, "a row for each node"),
        ({"y": np.array(Y[:4])}, "one label for each"),
        ({"y": np.zeros(5)}, "two classes"),
        ({"y": np.array(Y) / 2}, "fractions"),
        ({"y": np.array(Y) * 10**12}, "limit"),
        ({"train_mask": np.ones(5, bool)}, "no test nodes"),
        ({"train_mask": np.ones(5, bool), "test_mask": np.ones(5, bool)}, "also training"),
        ({"test_mask": np.array([2, 3])}, "True or False"),
        (csr("attr_", X) | {"attr_shape": np.array([5, 10**9])}, "limit"),
        (csr("attr_", X) | {"attr_indices": np.full(8, 9)}, "damaged"),
        (csr("attr_", X) | {"attr_indptr": np.array([0, 900, 0, 0, 0, 0])}, "damaged"),
        (csr("attr_", X) | {"attr_indptr": np.array([0, 1, 2, 3, 4, -(2**31)])}, "damaged"),
    ],
)
def test_bad_arrays_are_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_graph(npz(tmp_path, **ARRAYS | change))


LABELS = "id,label\n0,0\n1,1\n2,1\n3,0\n4,1\n"
BARE = {key: ARRAYS[key] for key in ("edge_index", "y")}


@pytest.mark.parametrize(
    "make",
    [
        lambda path: npz(path, **BARE),
        lambda path: npz(path, **BARE, x=np.zeros((5, 0))),
        lambda path: npz(path, labels=Y, **csr("adj_", adjacency_of(PAIRS))),
        lambda path: folder(path, nodes=LABELS),
        lambda path: folder(path, nodes=None, labels=LABELS),
        lambda path: folder(path, nodes="id\n0\n1\n2\n3\n4\n", labels=LABELS),
        lambda path: {"edges": PAIRS, "labels": pd.DataFrame({"label": Y})},
        lambda path: Data(**{key: torch.tensor(value) for key, value in BARE.items()}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_nodes_without_features_are_one_hot(tmp_path, make):
    graph = read_graph(make(tmp_path), subset="all")
    assert content(graph) == (np.eye(5).tolist(), PAIRS, Y)
    assert "one-hot" in graph.warnings[0]


def adjacency_of(pairs):
    return scipy.sparse.coo_matrix((np.ones(len(pairs)), tuple(np.array(pairs).T)), (5, 5))


def test_a_node_that_only_the_edges_name_is_unlabelled(tmp_path):
    graph = read_graph(folder(tmp_path, nodes=None, labels=LABELS.removesuffix("4,1\n")))
    assert content(graph)[1:] == (PAIRS, [*Y[:4], -1])
    assert "1 nodes of the edges are not listed" in graph.warnings[1]


def test_features_under_an_unknown_name_are_not_dropped_in_silence(tmp_path):
    assert "'feat' went unread" in read_graph(npz(tmp_path, **BARE, feat=X)).warnings[1]


def test_one_hot_features_of_a_large_graph_take_linear_memory(tmp_path):
    nodes = np.arange(200_000)
    graph = read_graph(npz(tmp_path, edge_index=np.stack((nodes[1:], nodes[:-1])), y=nodes % 2))
    assert graph.features.shape == (200_000, 200_000)
    assert graph.features.indices().tolist() == [nodes.tolist()] * 2
    assert graph.digest()


def test_a_damaged_or_missing_file_is_named(tmp_path):
    path = npz(tmp_path, **ARRAYS)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        read_graph(path)
    with pytest.raises(InputError, match="cannot be read"):
        read_graph(tmp_path / "absent.npz")
    with pytest.raises(InputError, match="no file or folder"):
        read_graph("absent/folder")


def test_data_keeps_its_nodes_and_its_splits():
    tensors = {key: torch.tensor(value) for key, value in ARRAYS.items()}
    train = torch.eye(5, 2, dtype=torch.bool)
    data = Data(**tensors, train_mask=train, test_mask=torch.arange(5) > 2)
    graph = read_graph(data)
    assert is_graph(data)
    assert content(graph) == (X, PAIRS, Y)
    assert [(s.train.tolist(), s.test.tolist()) for s in graph.splits] == [
        ([0], [3, 4]),
        ([1], [3, 4]),
    ]
    assert "directed" in graph.warnings[0]
    with pytest.raises(InputError, match="has no x"):
        read_graph(HeteroData())


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"edges": "0,1\n0,2\n1,2\n3,4\n"},  # starts like the header that pandas makes up
        {"edges": "# a comment\n# and another\n" + "0 1\n2 0\n1 2\n2 1\n4 3\n" * 3},
        {"edges": "# Nodes: 5\n1\t0\n0\t2\n1\t2\n3\t4\n"},
        {"edges": "1 0\n0 2\n1 2\n3 4\n"},
        {"edges": "a b\n1 0\n0 2\n1 2\n3 4\n"},
        {"edges": ",to,from,weight\n0,0.0,1,9\n1,0.0,2,9\n2,1.0,2,9\n3,3.0,4,9\n"},
        {"nodes": NODES.replace(",", ";").replace(".", ",")},
        {"nodes": "f1,f2,label\n0.5,1,0\n0.25,0,1\n1.5,1,1\n2.5,0,0\n0.75,1,1\n"},
        {
            "nodes": pd.DataFrame(
                {"id": range(5), "a": ARRAYS["x"][:, 0], "b": ARRAYS["x"][:, 1] > 0, "y": Y}
            ).to_csv()
        },
        {
            "nodes": None,
            "node_features": "id,f1,f2\na,0.5,1\nb,0.25,0\nc,1.5,1\nd,2.5,0\ne,0.75,1\n",
            "node_labels": "id,class\ne,dog\nd,cat\nc,dog\nb,dog\na,cat\n",
            "edges": "one,other\na,b\na,c\nb,c\nd,e\n",
        },
    ],
)
def test_tables_as_people_write_them(tmp_path, files):
    assert content(read_graph(folder(tmp_path, **files))) == (X, PAIRS, Y)


def test_tables_by_one_file_or_from_python(tmp_path):
    assert content(read_graph(folder(tmp_path) / "edges.csv")) == (X, PAIRS, Y)
    frames = {"nodes": pd.read_csv(tmp_path / "nodes.csv"), "edges": list(map(tuple, PAIRS))}
    assert is_graph(frames)
    assert content(read_graph(frames)) == (X, PAIRS, Y)


def test_tables_may_leave_nodes_unlabelled_and_give_a_split(tmp_path):
    nodes = "id,f,kind,split\n0,1,b,train\n1,1,a,Val\n2,1,,test\n3,0,b,test\n4,0,NA,\n"
    graph = read_graph(folder(tmp_path, nodes=nodes), label_column="kind")
    assert (graph.classes, graph.labels.tolist()) == (["a", "b"], [1, 0, -1, 1, -1])
    assert [part.tolist() for part in graph.splits[0]] == [[0], [1], [3]]


@pytest.mark.parametrize("header", ["label", "class"])
def test_labels_and_splits_among_the_nodes_are_no_features_beside_a_table_of_labels(
    tmp_path, header
):
    splits = ["split", "train", "train", "val", "test", "test"]
    nodes = "".join(map("{},{}\n".format, NODES.split(), splits))
    labels = f"id,{header}\n4,1\n3,0\n2,1\n1,1\n0,0\n"
    graph = read_graph(folder(tmp_path, nodes=nodes, labels=labels))
    assert content(graph) == (X, PAIRS, Y)
    assert [part.tolist() for part in graph.splits[0]] == [[0, 1], [2], [3, 4]]
    assert graph.warnings == ["nodes: The column 'label' is not used as a feature."]


@pytest.mark.parametrize(
    "files",
    [
        {"nodes": "id,f,kind,label\n0,1,7,cat\n1,0,3,dog\n2,1,3,dog\n3,0,7,cat\n4,1,9,\n"},
        {
            "nodes": "id,f,kind\n0,1,0\n1,0,1\n2,1,1\n3,0,0\n4,1,0\n",
            "labels": "id,label\n3,0\n2,1\n1,1\n0,0\n",
        },
    ],
)
def test_labels_among_the_features_under_another_name_draw_a_warning(tmp_path, files):
    (warning,) = read_graph(folder(tmp_path, **files)).warnings
    assert "can be read off the feature 'kind', so" in warning


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": EDGES + "4,5\n"}, "Row 6 of the edges names the node '5'"),
        ({"edges": EDGES + "4,\n"}, "Row 6 of the edges names the node ''"),
        ({"edges": "a,b,c\n1,2,3\n2,3,4\n"}, "'source' and 'target'"),
        ({"edges": EDGES + "#DIV/0!,1\n"}, "names the node '#DIV/0!'"),
        ({"nodes": NODES.replace("1.5", '"1,500"')}, "decimals or thousands"),
        ({"nodes": "id;f;label\n0;1,200;0\n1;7;1\n"}, "decimals or thousands"),
        ({"edges": None}, "edges.csv; it has none"),
        ({"old_edges": EDGES}, "'edges.csv', 'old_edges.csv'"),
        ({"nodes": NODES.replace("1.5", "")}, "Row 4 of the nodes has '' in the column 'f1'"),
        ({"nodes": NODES.replace("\n4,", "\n3,")}, "Row 6 has a repeated"),
        ({"nodes": NODES.replace("label", "kind")}, "--label-column"),
    ],
)
def test_bad_tables_are_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_graph(folder(tmp_path, **files))
