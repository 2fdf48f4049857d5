import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from proattention._support.downloads import Download, DownloadError
from proattention.attacks.text import Resources, _resources
from proattention.attacks.text._named import pwws
from proattention.attacks.text._resources import Library
from proattention.attacks.text._vectors import NeighbourLists, WordVectors
from proattention.attacks.text._wordnet import WordNet
from tests.attacks.samples import VECTORS, write_wordnet


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a WordNet zip file on loopback, to a machine that has no copy of its own."""
    served = tmp_path / "served"
    shutil.make_archive(served / "wordnet", "zip", write_wordnet(tmp_path / "wordnet"))
    monkeypatch.setenv("PROATTENTION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(_resources, "_installed_wordnet", lambda: None)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", served / "wordnet.zip"
        http.shutdown()


def test_wordnet_undoes_inflection_and_gives_single_words(tmp_path):
    folder = write_wordnet(tmp_path / "wordnet")
    for file in folder.iterdir():  # as a Windows checkout has them
        file.write_bytes(file.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))
    wordnet = WordNet(folder)
    assert wordnet.synonyms("films") == ["film", "movie", "shoot"]
    assert wordnet.synonyms("geese") == ["goose", "fathead"]
    assert wordnet.synonyms("great") == ["outstanding", "fine"]
    assert wordnet.synonyms("zzz") == wordnet.synonyms("1") == []
    assert wordnet.classes("plots") == ["noun", "verb"]


def test_vectors_give_near_words_first_from_text_or_zip(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "v.txt").write_text("5 3\n" + VECTORS)
    shutil.make_archive(tmp_path / "v", "zip", tmp_path / "in")
    for path in (tmp_path / "in" / "v.txt", tmp_path / "v.zip"):
        assert WordVectors(path).neighbours("great") == ["greatly", "fine", "film"]
    assert "film" in NeighbourLists().neighbours("movie")


@pytest.mark.parametrize("content", ["", "not numbers at all", "a 1 2\nb 1 2 3"])
def test_a_file_that_is_not_vectors_is_refused(tmp_path, content):
    (tmp_path / "v.txt").write_text(content)
    with pytest.raises(ValueError, match="does not hold word vectors"):
        WordVectors(tmp_path / "v.txt")


def test_a_download_is_checked_cached_and_repaired(server, monkeypatch):
    address, file = server
    content = file.read_bytes()
    download = Download(f"{address}/wordnet.zip", f"sha256:{hashlib.sha256(content).hexdigest()}")
    monkeypatch.setattr(_resources, "WORDNET", download)
    assert not pwws(Library(Resources())).substitutes
    download.path.write_bytes(b"damaged")
    assert download.fetch().read_bytes() == content
    file.unlink()
    assert download.fetch().read_bytes() == content


def test_a_git_blob_id_checks_a_download(server):
    address, file = server
    file.write_bytes(b"hello\n")
    download = Download(f"{address}/wordnet.zip", "git:ce013625030ba8dba906f756967f9e9ca394464a")
    assert download.fetch().read_bytes() == b"hello\n"


@pytest.mark.parametrize(
    ("name", "offline", "cause"),
    [("wordnet.zip", "0", "checksum"), ("gone.zip", "0", "404"), ("wordnet.zip", "1", "OFFLINE")],
)
def test_without_the_download_the_bundled_lists_stand_in(server, monkeypatch, name, offline, cause):
    download = Download(f"{server[0]}/{name}", "sha256:00")
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    monkeypatch.setattr(_resources, "WORDNET", download)
    with pytest.raises(DownloadError, match=cause):
        download.fetch()
    assert not download.path.exists()
    library = Library(Resources())
    assert "stand in for WordNet" in pwws(library).substitutes[0]
    assert cause in library.failures[0]
