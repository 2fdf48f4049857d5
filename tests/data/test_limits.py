"""Limits hold before the memory is spent, and a file exactly at one is read."""

import tracemalloc

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from proattention._data import delimited, files, read_examples, table
from proattention._data.graphs import graph, read_graph
from tests.data.forms import FORMS


@pytest.mark.parametrize("nested", [False, True])
def test_a_text_that_parquet_stores_once_counts_for_every_row(nested, tmp_path, monkeypatch):
    texts = pa.DictionaryArray.from_arrays(np.zeros(4000, "int32"), ["great film " * 9000])
    column = pa.StructArray.from_arrays([texts], ["text"]) if nested else texts
    rows = pa.table({"text": column, "label": np.arange(4000) % 2})
    pq.write_table(rows, tmp_path / "rows", store_schema=False)
    monkeypatch.delattr(files, "from_records")
    with pytest.raises(ValueError, match="256 MiB"):
        read_examples(tmp_path / "rows")


def test_formatting_in_a_far_column_adds_no_cells(tmp_path, monkeypatch):
    book, cleaned = openpyxl.Workbook(), []
    for row in [("text", "label"), ("a good film", 1), ("a bad film", 0)]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 16384).number_format = "0.0"
    book.save(tmp_path / "rows.xlsx")
    monkeypatch.setattr(files, "clean", lambda cell: cleaned.append(cell) or table.clean(cell))
    assert (len(read_examples(tmp_path / "rows.xlsx").examples), len(cleaned)) == (2, 6)


@pytest.mark.parametrize("row", ["a good film,1\n", "a good film,1\n\n", '"a good\n\nfilm",1\n'])
def test_a_file_exactly_at_the_limit_of_rows_is_read(row, tmp_path, monkeypatch):
    for module in (table, delimited):
        monkeypatch.setattr(module, "MAX_ROWS", 300)
    (path := tmp_path / "rows.csv").write_text("text,label\n" + row * 300)
    assert len(read_examples(path).examples) == 300
    path.write_text("text,label\n" + row * 301)
    with pytest.raises(ValueError, match="300 rows"):
        read_examples(path)


def test_an_overlong_cell_with_line_breaks_is_refused_and_stray_quotes_are_not(tmp_path):
    lines = ("great, great film " * 6 + "\n") * 2000
    (path := tmp_path / "rows.csv").write_text(f'text,label\nbad one,0\n"{lines}",1\n')
    with pytest.raises(ValueError, match="Row 3 is over the limit"):
        read_examples(path)
    path.write_text('text\tlabel\n"so\t1\n' + "a rather good film\t1\n" * 7000 + 'no"\t0\n')
    assert len(read_examples(path).examples) == 7002


def test_an_array_that_is_too_large_is_never_unpacked(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "graph.npz", x=np.zeros((50, 50)), y=np.zeros(50))
    monkeypatch.setattr(graph, "MAX_FEATURE_CELLS", 2499)
    monkeypatch.delattr(np, "load")
    with pytest.raises(ValueError, match="2,499 feature values"):
        read_graph(tmp_path / "graph.npz")


@pytest.mark.parametrize("odd", ["RED", "red.", "\uff52ed"])
def test_a_graphs_labels_match_as_those_of_texts_do(odd):
    labels = [odd, *["green", "blue", "red"] * 4]
    nodes = [{"id": i, "label": label, "a": i / 7} for i, label in enumerate(labels)]
    edges = [{"source": i, "target": i + 1} for i in range(12)]
    assert sorted(read_graph({"nodes": nodes, "edges": edges}).classes) == ["blue", "green", "red"]


@pytest.mark.parametrize("row", ['"good",1\n', '1 a "good" film\n', "good B-ART\n\n"])
def test_rows_past_the_limit_are_never_parsed(row, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 300)
    (path := tmp_path / "rows.csv").write_text(row * 50_000)
    tracemalloc.start()
    with pytest.raises(ValueError, match="rows"):
        read_examples(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - table.MAX_BYTES < 20 * path.stat().st_size  # one read reserves that much


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("limit", "size"), [("ROWS", 60), ("COLUMNS", 2), ("CELLS", 120)])
def test_every_form_is_read_exactly_at_a_limit(form, limit, size, tmp_path, monkeypatch):
    records = [{"text": f"a good, good film {i}", "label": i % 2} for i in range(60)]
    (path := tmp_path / form).write_bytes(FORMS[form](records))
    monkeypatch.setattr(table, f"MAX_{limit}", size)
    assert len(read_examples(path).examples) == 60
    monkeypatch.setattr(table, f"MAX_{limit}", size - 1)
    with pytest.raises(ValueError, match=f"over the limit of {size - 1} {limit.lower()}"):
        read_examples(path)


def test_a_text_that_a_sheet_stores_once_counts_for_every_row(tmp_path, monkeypatch):
    text = "café " * 4000  # each cleaned cell is a copy
    (path := tmp_path / "rows").write_bytes(FORMS["sheet.xlsx"]([{"text": text, "label": 1}] * 99))
    monkeypatch.setattr(files, "check_bytes", lambda _: None)
    monkeypatch.setattr(table, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="1 MiB"):
        read_examples(path)


def test_texts_that_parquet_stores_by_their_differences(tmp_path, monkeypatch):
    rows = pa.table({"text": [f"{'great film ' * 900}{i}" for i in range(200)], "label": [1] * 200})
    options = {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}
    pq.write_table(rows, tmp_path / "rows", **options)
    assert len(read_examples(tmp_path / "rows").examples) == 200
    monkeypatch.setattr(table, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="1 MiB"):
        read_examples(tmp_path / "rows")


@pytest.mark.parametrize(("content", "limit"), [('"\n' * 99, "LINES"), ("[[]," * 99, "CELLS")])
def test_lines_and_values_of_json_are_counted_first(content, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(table, f"MAX_{limit}", 50)
    monkeypatch.setattr(files, "MAX_ROWS", 0)
    (path := tmp_path / "rows").write_text(content)
    with pytest.raises(ValueError, match=f"over the limit of 50 {limit.lower()}"):
        read_examples(path)
