import sys
from random import Random

import numpy as np
import pytest

from proattention.attacks._registry import attacks_on
from proattention.attacks.text import Limits, Recipe, Resources
from proattention.attacks.text._configure import configure
from proattention.attacks.text._edits import SameWordClass, SimilarWindow, typos
from proattention.attacks.text._named import pwws
from proattention.attacks.text._resources import Library
from proattention.attacks.text._words import edit_distance, words_of
from tests.attacks.samples import write_all
from tests.evaluation import fakes

ROW = ("The plot of a great , slow film with music and a camera", "positive")
LONG = (" ".join(["great"] * 20 + ["slow"]), "positive")


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    return Resources(**write_all(tmp_path_factory.mktemp("resources")))


# These add words and edit none, and have tests of their own.
ADDING = ("insert", "padding", "trigger", "stuffing")


@pytest.mark.parametrize("name", [x for x in attacks_on("text") if x not in ("typos", *ADDING)])
def test_each_attack_fools_a_weak_model_within_its_limits(name, resources):
    (attempt,) = fakes.run(name, [ROW], resources=resources)[0]["attempts"]
    assert (attempt["won"], attempt["rejected"]) == (True, 0)
    assert attempt["changed"] == 1 or name == "charmer"  # whose one edit may join two words
    assert "great" not in attempt["input"][0].split()
    assert attempt["substitute"] == (name in ("textfooler", "textbugger", "bert-attack", "charmer"))


def test_typos_are_blind_and_the_same_for_every_model():
    (record,) = fakes.run("typos", [LONG], robust=lambda x: fakes.counting(x) * 2)
    plain, robust = record["attempts"]
    assert plain["input"] == robust["input"]
    assert (plain["changed"], plain["queries"]) == (4, 2)


@pytest.mark.parametrize(
    ("limits", "holds"),
    [
        (Limits(), lambda a: edit_distance(a["input"][0], LONG[0]) <= 30),
        (Limits(max_edit_distance=3), lambda a: 0 < edit_distance(a["input"][0], LONG[0]) <= 3),
        (Limits(max_words_changed=0.1), lambda a: a["changed"] == 3),
        (Limits(max_queries=40), lambda a: 30 < a["queries"] <= 40),
    ],
)
def test_both_searches_use_the_room_they_have_and_no_more(limits, holds):
    attempts = fakes.run("deepwordbug", [LONG], limits)[0]["attempts"]
    assert [attempt["search"] for attempt in attempts] == ["direct", "stronger"]
    assert all(holds(attempt) and not attempt["rejected"] for attempt in attempts)


def test_one_long_word_takes_no_more_python_steps_than_a_short_one():
    def lines_run(letters):
        count = 0

        def trace(frame, event, _):
            nonlocal count
            count += event == "line"
            return trace if frame.f_globals["__name__"].startswith("proattention.attacks") else None

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            (record,) = fakes.run("deepwordbug", [("great film " + "x" * letters, "positive")])
        finally:
            sys.settrace(before)
        assert record["attempts"][0]["queries"] > 5
        return count

    assert lines_run(10_000) < 2 * lines_run(100)


def test_the_beam_finds_what_the_greedy_search_misses():
    def trap(inputs):  # the best first edit leads nowhere; the other two win together
        odds = {"X b c": 1, "a X c": 2, "a b X": 2, "a X X": -1}
        return np.array([[0, odds.get(text, 3.0)] for (text,) in inputs])

    recipe = Recipe("crosses", [lambda word, rng: ["X"]], protected=())
    (record,) = fakes.run(
        recipe, [("a b c", "positive")], Limits(max_words_changed=0.6), plain=trap
    )
    assert [(a["won"], a["input"]) for a in record["attempts"]] == [
        (False, ["X b c"]),
        (True, ["a X X"]),
    ]


def test_stop_words_and_a_kept_premise_are_left_alone():
    asked = []

    def constant(inputs):
        asked.extend(inputs)
        return np.array([[0, 1.0]] * len(inputs))

    recipe = Recipe("hypothesis", [typos], keep_premise=True)
    fakes.run(recipe, [(("great film", "this plot"), "positive")], plain=constant)
    assert len(set(asked)) > 4
    assert {(first, second.split()[0]) for first, second in asked} == {("great film", "this")}


@pytest.mark.parametrize("name", ["deepwordbug", "pwws", "typos"])
@pytest.mark.parametrize("text", ["...", "a", "the", "\u597d", "great"])
def test_texts_with_little_to_edit(name, text):
    (record,) = fakes.run(name, [(text, "positive")])
    assert record["worst"]["plain"]["correct"]


def test_similarity_limits_bind_the_search_and_the_constraints(resources):
    library = Library(resources)
    allows = configure(pwws(library), Limits(min_word_similarity=0.9), library).allows
    assert allows(("Great film!",), ("Fine film!",))
    assert not allows(("Great film!",), ("Film film!",))
    original, edited = ("great film",), ("awful film",)
    (cosine,) = library.encoder.similarities(original[0], edited)
    for least, allowed in ((cosine - 1e-4, True), (cosine + 1e-4, False)):
        attack = configure(pwws(library), Limits(min_sentence_similarity=least), library)
        assert attack.allows(original, edited) == allowed
    (record,) = fakes.run(
        "textbugger", [ROW], Limits(min_sentence_similarity=1), resources=resources
    )
    assert [(a["won"], a["rejected"]) for a in record["attempts"]] == [(False, 0)] * 2


def test_filters(resources):
    class Encoder:
        def similarities(self, original, others):
            assert original == " ".join(map(str, range(13, 28)))
            return [0.9 if "near" in other else 0.1 for other in others]

    word = words_of((" ".join(map(str, range(40))),))[20]
    assert SimilarWindow(Encoder(), 0.5)(word, ["near", "far"]) == ["near"]
    assert SimilarWindow(None, 0.5)(words_of(("too short",))[0], ["far"]) == ["far"]
    film, great = words_of(("film great",))
    keep = SameWordClass(Library(resources).wordnet)
    assert keep(great, ["fine", "greatly", "film", "unknown"]) == ["fine", "unknown"]
    assert keep(film, ["shoot", "dire"]) == ["shoot"]


@pytest.mark.parametrize(
    "limits", [{"max_words_changed": 0}, {"max_queries": 1.5}, {"min_word_similarity": 80}]
)
def test_bad_limits_are_named(limits):
    with pytest.raises(ValueError, match=next(iter(limits))):
        Limits(**limits)


@pytest.mark.hub
def test_the_real_sentence_encoder_tells_a_paraphrase_from_another_topic():
    others = ["a wonderful movie", "the tax rate rose"]
    near, far = Library(Resources()).encoder.similarities("a great film", others)
    assert near > 0.7 > 0.3 > far


@pytest.mark.hub
def test_a_real_masked_model_proposes_whole_words_in_the_right_case():
    library = Library(Resources(masked_lm="distilbert/distilbert-base-uncased"))
    words = words_of(("It was a Great and unforgivably long film.",))
    assert "Good" in library.masked_words(words[3], Random(0))
    assert "very" in library.masked_words(words[5], Random(0))
