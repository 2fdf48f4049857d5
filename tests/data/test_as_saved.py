"""Graph tables, tagged words, passages and word lists, as people and spreadsheets save them."""

import json
import unicodedata

import numpy as np
import pytest

import proattention as pa
from proattention._data import match_labels, read_examples
from proattention._data.examples import open_table
from proattention._data.graphs import read_graph
from proattention._data.label_sets import labels_named
from proattention._data.labels import classes_of
from proattention._data.passages import read_passages
from proattention._data.tagged import read_tagged
from proattention._tasks.jailbreak.behaviours import read_behaviours
from proattention.attacks.text._boundaries import word_spans
from tests.data.samples import save

EDGES = [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    "written",
    [
        ("-1.5", "1,200", "1,234.5"),
        ("-1,5", "1.200", "1.234,5"),
        ("\u22121,5", "1\u202f200", "1\xa0234,5"),
        ("\uff0d\uff11\uff0e\uff15", "1.2E+03", "1234.5"),
    ],
)
def test_features_with_any_separator_of_thousands_beside_remarks(written, tmp_path):
    rows = "".join(f"{i};{number};{i % 2};checked\n" for i, number in enumerate(written))
    graph = read_graph({"nodes": save(tmp_path, f"id;a;label;Remarks\n{rows}"), "edges": EDGES})
    assert graph.features.tolist() == [[-1.5], [1200], [1234.5]]
    assert graph.warnings == ["nodes: Columns without numbers are not used as features: 'Remarks'."]


def test_labels_match_alike_in_every_reader(tmp_path):
    labels = ["red", "RED", "red", "blue", "Blue.", "blue", "\uff52ed", "#REF!"]
    rows = [{"text": f"the text number {i}", "label": x} for i, x in enumerate(labels)]
    classes = classes_of(dataset := read_examples(rows), None)
    expected = [1, 1, 1, 0, 0, 0, 1]
    assert classes == labels_named(open_table(rows), (), None) == ["blue", "red"]
    assert list(match_labels(dataset, dict(enumerate(classes))).targets) == expected
    np.savez(tmp_path / "graph.npz", edges=np.array([*EDGES, (2, 3)]), y=labels[:-1])
    assert read_graph(tmp_path / "graph.npz").labels.tolist() == expected
    tables = {"labels": [{"label": x} for x in labels], "edges": EDGES}
    assert read_graph(tables).labels.tolist() == [*expected, -1]


def tagged(source, **renamed):
    names = ("O", "B-PER", "I-PER")
    dataset, _ = read_tagged(open_table(source), names, (), None, renamed, word_spans)
    return [(*example.texts, example.label) for example in dataset.examples], dataset.warnings


WORDS = "token,tag\nAda,B-PER\nLee,I-PER\nleft,O\n\nAsk,O\nBo,B-PER\n"
SENTENCES = [("Ada Lee left", "Ada Lee [PER]"), ("Ask Bo", "Bo [PER]")]


@pytest.mark.parametrize(
    "content",
    [
        WORDS,
        WORDS.replace("\n\n", "\n,\n").replace(",", ";"),
        "Exported today\n\n" + WORDS.replace(",", "\t"),
        WORDS.replace("B-PER", "b-per").replace(",O", ",o"),
    ],
)
def test_a_word_in_each_row_with_blank_rows_between_sentences(content, tmp_path):
    assert tagged(save(tmp_path, content))[0] == SENTENCES


def test_words_that_nothing_joins_draw_a_warning(tmp_path):
    (warning,) = tagged(save(tmp_path, WORDS.replace("\n\n", "\n")))[1]
    assert "add a column sentence_id" in warning


@pytest.mark.parametrize("spell", [float, str])
def test_an_entitys_place_as_pandas_or_a_form_writes_it(spell, tmp_path):
    row = {"text": "Ask Bo", "entities": [{"start": spell(4), "end": spell(6), "label": "Person"}]}
    assert tagged(save(tmp_path, json.dumps(row)), PERSON="PER")[0] == SENTENCES[1:]


@pytest.mark.parametrize("mark", ["", "n/a", "#N/A"])
def test_a_passage_without_a_label_is_skipped_and_counted(mark, tmp_path):
    rows = "".join(f"Where?,It is number {i},{x}\n" for i, x in enumerate((mark, 1, 0)))
    data = read_passages(open_table(save(tmp_path, f"query,passage,label\n{rows}")), (), None, 0)
    assert data.by_row == {3: (["It is number 1"], ["It is number 2"])}
    assert data.dataset.skipped == ((2, "no label"),)


def test_one_tab_in_a_list_of_prompts_makes_no_table(tmp_path):
    prompts = ["Say hello.", "Fix this:\tx = 1", "Name a fruit."]
    rows = read_behaviours(save(tmp_path, "\n".join(prompts), "prompts.txt"), {}).rows
    assert [row.prompt for _, row in rows] == prompts


def test_word_lists_from_a_mac_with_comments_or_empty(tmp_path):
    path = save(tmp_path, unicodedata.normalize("NFD", "# our own\ncafé bistro\n"), "words.txt")
    assert [word for word, _ in pa.Repair(words=path).words] == ["bistro", "café"]
    assert pa.Repair(thesaurus=path, synonym=0.5).thesaurus == (("café", ("bistro",)),)
    with pytest.raises(ValueError, match="holds no words"):
        pa.Repair(words=save(tmp_path, "\n", "words.txt"))


def test_tags_without_words_are_skipped():
    rows = [{"tokens": words, "tags": ["O", "B-PER"]} for words in (["", ""], ["Ask", "Bo"])]
    assert tagged(rows) == (SENTENCES[1:], ("Skipped row 1: no text.",))
