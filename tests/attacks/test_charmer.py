from random import Random

import numpy as np
import pytest

from proattention._tasks.prompt.instruction import attack_on_instruction
from proattention.attacks._protocol import Probe
from proattention.attacks.text import Limits
from proattention.attacks.text._charmer import Charmer
from proattention.attacks.text._resources import Library
from proattention.attacks.text._words import edit_distance
from tests.evaluation import fakes

PRAISE = "a great film with a superb cast great music a superb plot and a great warm ending"


def stubborn(inputs):
    """Never fooled, but every edit lowers its confidence."""
    return np.array([[0.0, 100.0 - edit_distance(PRAISE, texts[-1])] for texts in inputs])


def attempt(text, limits=None, **models):
    (record,) = fakes.run("charmer", [(text, "positive")], limits, **models)
    return record["attempts"][0]


def test_a_step_tests_a_space_everywhere_and_then_the_alphabet_at_twenty_positions():
    text = "the quick brown fox"
    search = fakes.configured("charmer").searches["direct"]((text,), Random(0))
    tests = next(search)
    assert isinstance(tests, Probe)
    assert len(tests.inputs) == 2 * len(text) + 1
    assert {(" " + text,), ("t e quick brown fox",), ("thequick brown fox",)} < set(tests.inputs)
    tried = {each for (each,) in search.send(list(range(len(tests.inputs))))}
    assert {text, "#" + text, text[1:], "7" + text[1:], "the quickz brown fox"} < tried
    assert all(edit_distance(text, each) <= 1 and each.endswith("rown fox") for each in tried)


@pytest.mark.parametrize(("limit", "edits"), [(None, 10), (3, 3)])
def test_it_makes_ten_edits_unless_limited(limit, edits):
    found = attempt(PRAISE, Limits(max_edit_distance=limit), plain=stubborn)
    assert edit_distance(PRAISE, found["input"][0]) == edits


@pytest.mark.parametrize(("queries", "edits"), [(20, 3), (100, 5), (300, 10), (3000, 10)])
def test_few_queries_are_spread_over_the_steps(queries, edits):
    found = attempt(PRAISE, Limits(max_queries=queries), plain=stubborn)
    assert 0.8 * queries < found["queries"] <= queries
    assert edit_distance(PRAISE, found["input"][0]) >= edits


def test_with_few_queries_it_finds_the_words_that_matter():
    found = attempt(PRAISE.replace("warm", "slow"), Limits(max_queries=300))
    assert found["won"]


@pytest.mark.parametrize("queries", [None, 300])
def test_it_goes_on_editing_the_words_that_it_may_change(queries):
    limits = Limits(max_words_changed=0.1, max_edit_distance=5, max_queries=queries)
    found = attempt(PRAISE, limits, plain=stubborn)
    assert found["changed"] <= 2
    assert edit_distance(PRAISE, found["input"][0]) == 5


@pytest.mark.parametrize("queries", [None, 1, 2, 50])
@pytest.mark.parametrize("text", ["", " ", "a", "?!"])
def test_it_ends_when_nothing_does_harm(text, queries):
    found = attempt(text, Limits(max_queries=queries, max_words_changed=0.5))
    assert found["input"] == [text]


def test_the_first_text_of_a_pair_is_kept():
    found = attempt(("warm", "great slow slow"))
    assert found["won"]
    assert found["input"][0] == "warm"


def test_in_an_instruction_it_spends_nothing_on_the_label_words():
    library = Library(fakes.OFFLINE)
    attack = attack_on_instruction(["yes", "no"], Charmer(), Limits(), library)
    original = ("Say yes or no",)
    search = attack.searches["direct"](original, Random(0))
    tests = next(search).inputs
    assert all(attack.allows(original, each) for each in search.send([0.0] * len(tests)))
