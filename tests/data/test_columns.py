import pytest

from proattention._support.errors import InputError
from tests.data.samples import PAIRS, ROWS, THINGS, as_csv, flat, read

NEWS = [
    (
        str(1 + i % 2),
        f"The {thing} wins (AP)",
        f"AP - The {thing} won a prize on Monday, a jury said after a long night.",
    )
    for i, thing in enumerate(THINGS)
]
JOINED = [(f"{title} {story}", label) for label, title, story in NEWS]
NUMBERED_PAIRS = [(first, second, str(i % 2)) for i, (first, second, _) in enumerate(PAIRS)]


@pytest.mark.parametrize("header", [None, ("Class Index", "Title", "Description")])
def test_a_title_and_its_story_are_one_text(tmp_path, header):
    assert flat(read(tmp_path, as_csv(NEWS, header))) == JOINED


@pytest.mark.parametrize(
    "header",
    [None, ("premise", "hypothesis", "gold_label"), ("question", "sentence", "label")],
)
def test_pairs(tmp_path, header):
    assert flat(read(tmp_path, as_csv(PAIRS, header))) == PAIRS


def test_named_pairs_keep_their_order_whatever_the_columns_order(tmp_path):
    content = as_csv([row[::-1] for row in PAIRS], ("label", "hypothesis", "premise"))
    assert flat(read(tmp_path, content)) == PAIRS


def test_two_unexplained_texts_need_a_choice(tmp_path):
    content = as_csv(NUMBERED_PAIRS, None)
    with pytest.raises(InputError, match="--text-column: twice for a sentence pair"):
        read(tmp_path, content)
    assert flat(read(tmp_path, content, text_columns=["1", "2"])) == NUMBERED_PAIRS
    joined = [(f"{second} {first}", label) for first, second, label in NUMBERED_PAIRS]
    assert flat(read(tmp_path, content, text_columns=["2+1"])) == joined


def test_two_columns_of_classes_need_a_choice(tmp_path):
    content = as_csv([(*row, "ab"[i % 2]) for i, row in enumerate(ROWS)], ("text", "gold", "mine"))
    with pytest.raises(InputError, match=r"'gold', 'mine'\. Choose with --label-column"):
        read(tmp_path, content)
    assert flat(read(tmp_path, content, label_column="GOLD")) == ROWS


def test_ids_are_neither_text_nor_label(tmp_path):
    content = as_csv([(i, f"r-{i}", *row) for i, row in enumerate(ROWS)], None)
    assert flat(read(tmp_path, content)) == ROWS


@pytest.mark.parametrize(
    "rows",
    [
        [("Great.", "1"), ("Awful.", "0")],
        [("I liked it", "y"), ("Not for me", "n")],
        [("I liked it", "good"), ("Not for me", "bad")],
        [("good film", "1"), ("bad film", "0")] * 20,
        [(f"这部电影非常好看{i}", str(i % 2)) for i in range(30)],
    ],
)
def test_small_and_unusual_files_keep_their_first_row(tmp_path, rows):
    assert flat(read(tmp_path, as_csv(rows, None))) == rows


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (as_csv(), {"label_column": "lable"}, "no column 'lable'. The columns are 'text', 'label'"),
        (as_csv(), {"text_columns": ["3"]}, "no column '3'"),
        (as_csv(), {"text_columns": ["1", "1", "1"]}, "once, or twice"),
        (as_csv(), {"text_columns": ["text"], "label_column": "text"}, "both text and label"),
        (as_csv([(*row, 1) for row in ROWS], ("text", "label", "label")), {}, "--label-column"),
        (as_csv([row[:1] for row in ROWS], ("text",)), {}, "looks like a label"),
        ("label,source\n" + "1,web\n0,shop\n" * 20, {}, "looks like a text"),
        ("text,label\n", {}, "no rows"),
        ("", {}, "no rows"),
        ("text,label\nfine,\n", {}, "No row is usable"),
    ],
    ids=range(10),
)
def test_wrong_columns_get_a_message(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **options)
