"""One long string must not make an attack's work grow with the square of its length."""

from random import Random

import proattention as pa
from proattention.attacks.text._edits import bugs
from proattention.attacks.text._space import SearchSpace
from proattention.attacks.text._words import edit_distance, words_of
from tests.evaluation import fakes

LONG = "".join(Random(0).choices("abcdeo", k=20_000))


def test_a_distance_is_measured_only_up_to_the_limit():
    assert edit_distance(LONG, LONG[::-1], most=30) == 31
    assert edit_distance("film", "flim", most=10**30) == edit_distance("film", "flim") == 2


def test_textbugger_samples_the_look_alikes_of_a_long_word_only():
    short, long = words_of((f"{'o' * 100} {LONG}",))
    assert len(bugs(short, Random(0))) == len(bugs(long, Random(0))) == 100 + 3


def test_charmer_tests_the_ends_of_a_long_string_and_all_else():
    text = f"good {LONG} film"
    probe = next(fakes.configured("charmer").searches["direct"]((text,), Random(0)))
    assert len(probe.inputs) == 2 * len("good  film") + 1 + 2 * 2 * 250
    assert {(text.replace("film", "fi m"),), (f"good {LONG[:-1]}  film",)} <= set(probe.inputs)


def test_random_typos_write_a_long_text_out_once(monkeypatch):
    written, write = [], SearchSpace.text
    monkeypatch.setattr(SearchSpace, "text", lambda *x: written.append(1) or write(*x))
    ((found,),) = next(fakes.configured("typos").searches["direct"](("good " * 400,), Random(0)))
    assert (len(written), found.split().count("good")) == (1, 340)


def test_a_row_with_a_long_word_is_attacked_whole():
    def model(texts):
        return [[0.1, 0.9] if "great" in text else [0.9, 0.1] for text in texts]

    report = pa.evaluate(
        model, [(f"{LONG} great", 1)], "deepwordbug", defence="none", progress=False
    )
    (example,) = report.examples()
    assert (report.accuracy("clean", "plain"), report.accuracy("worst", "plain")) == (1, 0)
    assert example["attempts"][0]["input"][0].startswith(LONG)
