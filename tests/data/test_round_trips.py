"""A table reads back the same in every form that it can be saved in."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from proattention._data import read_examples
from proattention._data.examples import open_table
from proattention._data.graphs import read_graph
from proattention._data.lists import items_in
from proattention._data.table import clean
from tests.data.forms import FORMS, RECORDS

# Letters of several scripts, and all that means something to one format or another.
PIECES = ["good", "café", "字", "😀", "7", " ", " ", *",;|\t\n\"'\\[]{}=#", '""', "\u2028", "\x85"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map(lambda parts: f"a{''.join(parts)}z")
# In a tab-separated file, these could as well be two rows that each have a stray quote.
texts = texts.filter(lambda text: not {"\t", "\n"} <= set(text))
labels = st.sampled_from([0, 1, 2]) | st.sampled_from(["spam", "not spam", "Sci/Tech"])
few = settings(max_examples=20, phases=[Phase.generate])


def in_every_form(read, **tables):
    """What `read` makes of a folder that holds the tables, by the name of the form."""
    found = {}
    for form, write in FORMS.items():
        with tempfile.TemporaryDirectory() as folder:
            for name, records in tables.items():
                Path(folder, f"{name}-{form}").write_bytes(write(records))
            found[form] = read(Path(folder))
    return found


@few
@given(st.lists(st.tuples(texts, texts, labels.map(str)), min_size=2, max_size=6), st.data())
def test_labelled_texts_and_pairs(rows, data):
    names = data.draw(st.sampled_from([("text",), ("premise", "hypothesis")]))
    order = data.draw(st.permutations([*names, "label"]))
    records = [dict(zip(names, row, strict=False), label=row[2]) for row in rows]
    found = in_every_form(
        lambda folder: [(x.texts, x.label) for x in read_examples(folder).examples],
        rows=[{name: record[name] for name in order} for record in records],
    )
    expected = [(row[: len(names)], row[2]) for row in rows]
    assert found == dict.fromkeys(FORMS, expected)


@few
@given(st.lists(st.tuples(texts, st.lists(texts, max_size=3)), min_size=2, max_size=5))
def test_cells_that_hold_lists(rows):
    def read(folder):
        table = open_table(folder)
        return [(row.cells[0], items_in(table, at, 1)) for at, row in enumerate(table.rows)]

    records = [{"question": question, "passages": passages} for question, passages in rows]
    assert in_every_form(read, rows=records) == dict.fromkeys(FORMS, rows)


@few
@given(st.lists(texts, min_size=3, max_size=6, unique=True) | st.permutations(range(5)), st.data())
def test_graphs(ids, data):
    features = [[data.draw(st.floats(-1e6, 1e6, width=32)), place % 2] for place in range(len(ids))]
    pairs = [[a, b] for a in range(len(ids)) for b in range(a + 1, len(ids))]
    pairs = sorted(data.draw(st.permutations(pairs))[:4])
    classes = [min(place, 1) for place in range(len(ids))]
    nodes = [
        {"id": name, "a": a, "b": b, "label": ("cat", "dog")[label]}
        for name, (a, b), label in zip(ids, features, classes, strict=True)
    ]

    def read(folder):
        graph = read_graph(folder)
        return graph.ids, graph.features.tolist(), graph.pairs.T.tolist(), graph.labels.tolist()

    edges = [{"source": ids[b], "target": ids[a]} for a, b in pairs]
    found = in_every_form(read, nodes=nodes, edges=edges)
    assert found == dict.fromkeys(FORMS, (list(map(str, ids)), features, pairs, classes))


@pytest.mark.parametrize("kind", RECORDS)
def test_the_columns_of_each_reader(kind):
    def read(folder):
        table = open_table(folder)
        places = [(at, i) for at in range(len(table.rows)) for i in range(len(table.columns))]
        cells = [[clean(x).removesuffix(".0") or x for x in items_in(table, *at)] for at in places]
        return table.columns, cells

    found = in_every_form(read, rows=RECORDS[kind])
    assert found == dict.fromkeys(FORMS, found["records.json"])
    assert found["records.json"][0] == list(RECORDS[kind][0])
