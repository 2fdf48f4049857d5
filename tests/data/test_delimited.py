import csv
import gzip
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proattention._support.errors import InputError
from proattention.attacks.text._edits import LOOKALIKES
from tests.data.samples import ROWS, as_csv, flat, read

CLEAN = as_csv()
RAW_TSV = "".join(f"{text}\t{label}\n" for text, label in ROWS)
SAVED_AS = {
    "clean": CLEAN,
    "no header": as_csv(header=None),
    "tabs": as_csv(delimiter="\t"),
    "tabs, unquoted": RAW_TSV,
    "semicolons": as_csv(delimiter=";"),
    "bars": as_csv(delimiter="|"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "windows line ends": as_csv(lineterminator="\r\n"),
    "doubled carriage returns": as_csv(lineterminator="\r\r\n"),
    "mac line ends": as_csv(lineterminator="\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": as_csv(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
    "separator hint": "sep=;\n" + as_csv(delimiter=";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "title": "Reviews of 2024\n\n" + CLEAN,
    "title, no header": "Reviews of 2024,\n,\n" + as_csv(header=None),
    "export details": "Exported by,Survey tool\nDate,2024-01-02\n\n" + CLEAN,
    "total": CLEAN + "Total,12\n",
    "blank rows": CLEAN.replace("\n", "\n,\n  \n", 3) + ",\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "notes in the margin": CLEAN.replace("\n", ",\n").replace("1,\n", "1,check\n", 2),
    "two files joined": as_csv(ROWS[:9]) + as_csv(ROWS[9:]),
    "header case": as_csv(header=(" TEXT ", "Label ")),
    "unknown header": as_csv(header=("Bewertung", "Stimmung")),
    "pandas' numbered header": as_csv(header=("0", "1")),
    "pandas' index": as_csv([(i, *row) for i, row in enumerate(ROWS)], ("", "text", "label")),
    "label first": as_csv([row[::-1] for row in ROWS], None),
    "space after comma": as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "decimal labels": as_csv([(text, f"{label},0") for text, label in ROWS], delimiter=";"),
    "commas left unquoted": "text,label\n" + RAW_TSV.replace("\t", ","),
    "label, space, text": "".join(f"{label} {text}\n" for text, label in ROWS),
    "label, no-break space": "".join(f"{label}\xa0{text}\n" for text, label in ROWS),
    "fasttext": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    assert flat(read(tmp_path, SAVED_AS[form], "data.txt")) == ROWS


def test_words_as_labels_before_the_text(tmp_path):
    rows = [(text, ["bad", "good"][int(label)]) for text, label in ROWS]
    assert flat(read(tmp_path, "".join(f"{label} {text}\n" for text, label in rows))) == rows


def test_csv_texts_that_start_with_a_number_are_not_label_first(tmp_path):
    rows = [(f"{i} people saw it", str(i % 2)) for i in range(30)]
    assert flat(read(tmp_path, as_csv(rows, None))) == rows


@pytest.mark.parametrize(
    "texts",
    [
        ['"It opens a quote', "and this line is separate", 'as is this one"'],
        ['"Quoted" at the start', '"never closed'],
        ["next\x85line", "line\u2028separator", "form\x0cfeed"],
    ],
)
def test_stray_quotes_and_unicode_line_breaks_lose_no_row(tmp_path, texts):
    rows = [(text, "1") for text in texts] + ROWS
    assert flat(read(tmp_path, "".join(f"{text}\t{label}\n" for text, label in rows))) == rows


def test_an_unclosed_quote_in_csv_spoils_no_other_row(tmp_path):
    dataset = read(tmp_path, 'text,label\n"oops,1\n' + as_csv(header=None))
    assert flat(dataset) == [('"oops', "1"), *ROWS]
    assert "first in row 2" in dataset.warnings[0]


@pytest.mark.parametrize("separator", ",\t")
def test_rows_are_numbered_by_the_line_where_they_start(tmp_path, separator):
    dataset = read(tmp_path, as_csv([("two\nlines", "1"), *ROWS], delimiter=separator))
    assert dataset.examples[0].texts == ("two\nlines",)
    assert [example.row for example in dataset.examples[:2]] == [2, 4]


def test_every_skipped_row_is_reported(tmp_path):
    lines = ["id,text,label", "1,fine,1", "2,,0", "3,unsure,n/a", "4,slipped, cell,1", "5,#NAME?,0"]
    dataset = read(tmp_path, "\n".join([*lines, "6,cut short"]))
    assert flat(dataset) == [("fine", "1")]
    assert [row for row, _ in dataset.skipped] == [3, 4, 5, 6, 7]
    assert dataset.warnings == (
        "Skipped 2 rows (3, 6): no text.",
        "Skipped 2 rows (4, 7): no label.",
        "Skipped row 5: more than 3 cells.",
    )


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Un film très réussi, à voir \u2013 c\u2019est sûr"),
        ("cp1251", "Этот фильм очень понравился всем зрителям"),
        ("cp1250", "Příliš žluťoučký kůň, ten film se mi velmi líbil"),
        ("shift_jis", "この映画はとても面白かったです"),
        ("gbk", "这部电影非常好看我们都很喜欢"),
    ],
)
def test_a_detected_code_page_is_right_and_is_reported(tmp_path, encoding, text):
    rows = [(f"{text} {i}", str(i % 2)) for i in range(20)]
    dataset = read(tmp_path, as_csv(rows).encode(encoding))
    assert flat(dataset) == rows
    assert "--encoding" in dataset.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("letters", ["a", "aeop", "".join(LOOKALIKES)])
def test_look_alike_letters_survive(tmp_path, encoding, letters):
    swaps = str.maketrans({letter: LOOKALIKES.get(letter, letter) for letter in letters})
    rows = [(text.translate(swaps), label) for text, label in ROWS]
    dataset = read(tmp_path, as_csv(rows).encode(encoding))
    assert (flat(dataset), dataset.warnings) == (rows, ())


def test_a_named_encoding_is_obeyed(tmp_path):
    dataset = read(tmp_path, CLEAN.encode("mac_roman"), encoding="mac_roman")
    assert (flat(dataset), dataset.warnings) == (ROWS, ())
    for wrong in ("ascii", "klingon"):
        with pytest.raises(InputError, match=f"--encoding {wrong}"):
            read(tmp_path, CLEAN, encoding=wrong)


def test_one_damaged_byte_does_not_change_the_encoding_of_the_rest(tmp_path):
    dataset = read(tmp_path, CLEAN.encode() + b"cut in the mid\xc3,1\n")
    assert flat(dataset) == [*ROWS, ("cut in the mid\ufffd", "1")]
    assert "not valid UTF-8" in dataset.warnings[0]


def test_several_labels_on_a_line_are_refused(tmp_path):
    with pytest.raises(InputError, match="Row 2 has several labels"):
        read(tmp_path, "__label__a one\n__label__a __label__b two\n")


@settings(max_examples=150)
@given(
    st.lists(st.text("ab ,;|\"\n'é", min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, separator):
    rows = [(text, str(i % 2)) for i, text in enumerate(texts)]
    assert flat(read(tmp_path_factory.getbasetemp(), as_csv(rows, delimiter=separator))) == rows


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*'\n\n,,\t;" {}[]:01\0é', "text", "label", '"text"', "a b c", "Total"])
    ).map("".join)
    | st.binary()
)
def test_any_bytes_give_examples_or_a_message(tmp_path_factory, content):
    try:
        dataset = read(tmp_path_factory.getbasetemp(), content)
    except InputError:
        return
    assert all(example.label and all(example.texts) for example in dataset.examples)
