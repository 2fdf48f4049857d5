import csv
import re

import pytest

from proattention._reports.spreadsheet import write_csv
from tests.evaluation.page_samples import attempt, clean_record, record


def written(tmp_path, records):
    write_csv(iter(records), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_one_row_for_each_example_with_the_cheapest_win(tmp_path):
    first = record()
    first["attempts"].insert(0, attempt("A fine film", 2, 11, "fien flim", False, True, changed=2))
    rows = written(tmp_path, [first, record(3, plain=True, robust=False)])
    assert {name: value for name, value in rows[0].items() if value} == {
        "row": "2",
        "text": "A fine film",
        "label": "good",
        "plain_prediction": "good",
        "plain_correct": "TRUE",
        "robust_prediction": "good",
        "robust_correct": "TRUE",
        "plain_worst_correct": "FALSE",
        "robust_worst_correct": "TRUE",
        "plain_fooled_by": "textfooler",
        "plain_fooled_changed": "1",
        "plain_fooled_prediction": "bad",
        "plain_fooled_text": "A fien film",
        "queries": "40",
        "attacks_with_substitute_resource": "textfooler",
    }
    assert (rows[1]["plain_fooled_text"], rows[1]["robust_fooled_text"]) == ("", "A fien film")


def test_pairs_without_an_attack(tmp_path):
    (row,) = written(tmp_path, [{**clean_record(), "input": ["one", "two"]}])
    assert list(row.values()) == ["2", "one", "two", "good", "good", "TRUE", "bad", "FALSE"]


def test_ordinary_text_and_numbers_are_unchanged(tmp_path):
    text = 'Très "bien", 好\na well-made film; 1+1=2'
    (row,) = written(tmp_path, [clean_record(text, "-1")])
    assert (row["text"], row["label"]) == (text, "-1")
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfrow,")


@pytest.mark.parametrize("start", ["", " ", "\t", "\r", "\n", "a;", "a\t", 'a;"', "a\n"])
@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\uff1d1+1"])
def test_no_cell_is_a_formula_whatever_the_list_separator(tmp_path, start, formula):
    (row,) = written(tmp_path, [clean_record(start + formula, formula)])
    assert formula in row["text"]
    cells = [part for cell in row.values() for part in re.split("[;\t\r\n]", cell)]
    assert not any(cell.strip(' "').startswith(tuple("=+-@\uff1d")) for cell in cells)


@pytest.mark.parametrize("text", ["a" * 50_000, "\U0001f600" * 20_000], ids=["ascii", "emoji"])
def test_cells_fit_excel(tmp_path, text):
    (row,) = written(tmp_path, [clean_record(text)])
    assert len(row["text"].encode("utf-16-le")) <= 2 * 32_767
    assert row["text"].endswith("...")


def test_control_codes_are_replaced(tmp_path):
    (row,) = written(tmp_path, [clean_record("a\x1b[31m\0\ud83d")])
    assert row["text"] == "a\ufffd[31m\ufffd\ufffd"
