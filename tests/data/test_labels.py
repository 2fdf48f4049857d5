import shlex
from dataclasses import replace

import pytest

from proattention._data import doubt_labels, match_labels, read_examples
from proattention._support.errors import InputError
from tests.data.samples import as_csv, read, save

SENTIMENT = ["NEGATIVE", "POSITIVE"]
THREE_MOODS = ["negative", "neutral", "positive"]
NEWS = ["World", "Sports", "Business", "Sci/Tech"]
GLUE_NLI = ["entailment", "neutral", "contradiction"]
SWAPPED_NLI = ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"]
UNNAMED = ["LABEL_0", "LABEL_1"]


def data(labels):
    return read_examples([("some text", label) for label in labels * 10])


def match(labels, classes, label_map=None):
    dataset = data(labels) if isinstance(labels, list) else labels
    return match_labels(dataset, dict(enumerate(classes)), label_map)


def outputs(found):
    return {label: found.groups[index] for label, index in found.mapping.items()}


def suggestion(message):
    return shlex.split(message.split("--label-map ")[1].split(". The")[0])[0]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([0, 1], SENTIMENT, [0, 1]),
        ([0, 1], UNNAMED, [0, 1]),
        (["1.0", "0E+00", "\uff11"], UNNAMED, [1, 0, 1]),
        (["Positive", "neg", "negative.", "POSITIVE"], SENTIMENT, [1, 0, 0, 1]),
        (["sci_tech", "world"], NEWS, [3, 0]),
        (GLUE_NLI, SWAPPED_NLI, [2, 1, 0]),
        (GLUE_NLI, ["entailment", "not_entailment"], [0, 1, 1]),
        ([1, 2, 3], ["1", "2", "3"], [0, 1, 2]),
        ([-1, 1], ["1", "-1"], [1, 0]),
        (["c++", "c#", "c"], ["C", "C#", "C++"], [2, 1, 0]),
    ],
)
def test_labels_that_leave_no_doubt(labels, classes, expected):
    found = match(labels, classes)
    assert list(found.targets) == expected * 10
    assert found.names == tuple(classes)
    assert found.dataset.warnings == ()


@pytest.mark.parametrize(
    ("labels", "classes", "after_pasting"),
    [
        ([1, 2, 3, 4], NEWS, [(0,), (1,), (2,), (3,)]),
        ([0, 1, 2], SWAPPED_NLI, [(2,), (1,), (0,)]),
        ([0, 1], SWAPPED_NLI, [(2,), (0, 1)]),
        ([0, 1], GLUE_NLI, [(0,), (1, 2)]),
        (["Negative", "Positive"], UNNAMED, [(0,), (1,)]),
        ([-1, 1], SENTIMENT, [(0,), (1,)]),
        ([-1, 0, 1], THREE_MOODS, [(0,), (1,), (2,)]),
        (["World", "Sports", "Business", "Science"], NEWS, [(0,), (1,), (2,), (3,)]),
        ([0, 1] * 20 + ["about 1"], SENTIMENT, [(0,), (1,)]),
    ],
)
def test_a_guess_is_refused_with_a_map_that_works(labels, classes, after_pasting):
    with pytest.raises(InputError, match="--label-map") as error:
        match(labels, classes)
    found = outputs(match(labels, classes, suggestion(str(error.value))))
    assert [found[str(label)] for label in labels[: len(after_pasting)]] == after_pasting


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([0, 1], THREE_MOODS, "0=CLASS,1=CLASS"),
        ([1, 2, 3], NEWS, "cannot be matched safely"),
        ([0, 1, 2], ["1", "2", "3"], "cannot be matched safely"),
        (["A+", "B"], ["A", "B"], "'A\\+' cannot"),
        ([0, 1] * 20 + [7], SENTIMENT, "'7' in row 41"),
        ([i / 100 for i in range(100)], SENTIMENT, "--label-column"),
        ([0, 1], ["score"], "single output"),
    ],
)
def test_labels_that_cannot_be_matched(labels, classes, message):
    with pytest.raises(InputError, match=message):
        match(labels, classes)


@pytest.mark.parametrize(
    ("labels", "classes", "warning"),
    [([0, 1, 2], GLUE_NLI, "GLUE's order"), ([1], SENTIMENT, "numbers from 0")],
)
def test_a_likely_reading_is_stated(labels, classes, warning):
    found = match(labels, classes)
    assert list(found.targets) == labels * 10
    assert warning in found.dataset.warnings[0]


def test_a_three_way_model_on_two_way_data_pools_two_outputs():
    found = match(["entailment", "not_entailment"], SWAPPED_NLI)
    assert outputs(found) == {"entailment": (2,), "not_entailment": (0, 1)}
    assert found.names == ("CONTRADICTION+NEUTRAL", "ENTAILMENT")


def test_an_unnamed_model_takes_the_published_order_with_a_warning():
    dataset = replace(data(["b", "a"]), class_names=(("0", "b"), ("1", "a")))
    found = match(dataset, UNNAMED)
    assert found.mapping == {"b": 0, "a": 1}
    assert "does not name its classes" in found.dataset.warnings[0]
    assert match(dataset, UNNAMED, "0=1,1=0").mapping == {"b": 1, "a": 0}


@pytest.mark.parametrize("first", [0, 1])
def test_classes_txt_settles_where_numbers_start(tmp_path, first):
    save(tmp_path, "\r\n".join(NEWS), "classes.txt")
    dataset = read(tmp_path, as_csv([("some text", first + i) for i in range(4)]))
    assert match(dataset, NEWS[::-1]).targets == (3, 2, 1, 0)


def test_minus_one_marks_unlabelled_rows_beside_three_classes():
    dataset = data([0, 1, 2, -1])
    assert (len(dataset.examples), len(dataset.skipped)) == (30, 10)


@pytest.mark.parametrize(
    "label_map", ["Bad = negative, good=1,meh=skip,", {"bad": 0, "good": "POSITIVE", "meh": None}]
)
def test_a_map_renames_and_skips(label_map):
    found = match(["bad", "good", "meh", "GOOD"], SENTIMENT, label_map)
    assert found.targets == (0, 1, 1) * 10
    assert len(found.dataset.examples) == 30
    assert found.dataset.skipped[0] == (3, "left out by --label-map")
    assert "Skipped 10 rows" in found.dataset.warnings[0]


def test_a_mistyped_key_is_reported():
    found = match(["bad", "positive"], SENTIMENT, "bad=0,postive=skip")
    assert found.dataset.warnings == ("--label-map names 'postive', which no row has.",)


def test_class_names_with_commas_can_be_mapped():
    assert match([5, 6], ["a, b", "c"], "5=a, b,6=c").mapping == {"5": 0, "6": 1}


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        ("0:1", "is not like"),
        ("0=1,0=0", "twice"),
        ("0=good,1=bad", "the model's classes are"),
        ("a=0,b=1", "the data's labels are"),
        ("0=1", "'1' cannot be matched"),
        ("0=0,1=0+1", "two different groups"),
        ("0=skip,1=skip", "nothing to tell apart"),
    ],
)
def test_wrong_maps(label_map, message):
    with pytest.raises(InputError, match=message):
        match([0, 1], SENTIMENT, label_map)


def test_swapped_predictions_draw_the_map_that_fits():
    found = match([0, 1], UNNAMED)
    warning = doubt_labels(found, found.targets, [1 - target for target in found.targets])
    assert match([0, 1], UNNAMED, suggestion(warning)).mapping == {"0": 1, "1": 0}


def test_only_accuracy_near_chance_draws_a_warning():
    found = match([0, 1], UNNAMED)
    assert "guessing gives 50%" in doubt_labels(found, found.targets, [0] * 20)
    assert doubt_labels(found, found.targets, [1, 1, 1, 1, *found.targets[4:]]) is None
    assert doubt_labels(found, [0], [1]) is None
