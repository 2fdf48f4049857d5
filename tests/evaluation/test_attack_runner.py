"""The harness holds any attack to the limits, and believes only the model."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pytest

from proattention._reports.metrics import Layout, Metrics
from proattention._reports.sentences import written
from proattention._reports.summary import summarise
from proattention.attacks import Probe
from proattention.attacks.text import Limits
from tests.evaluation import fakes

ROW = [("a great and slow film", "positive")]
WIN, CHEAT = ("a grate and slow film",), ("awful awful awful",)


@dataclass
class Scripted:
    batches: Any
    name: str = "scripted"

    def search(self, original, rng):
        self.replies = []
        for batch in self.batches:
            self.replies.append((yield batch))


def attempt(attack, limits=None):
    return fakes.run(attack, ROW, limits)[0]["attempts"][0]


def test_a_win_outside_the_limits_is_rejected_and_the_search_goes_on():
    attack = Scripted([[CHEAT], [WIN], [CHEAT]])
    found = attempt(attack, Limits(max_words_changed=0.2))
    assert (found["won"], found["rejected"], found["input"]) == (True, 1, list(WIN))
    assert found["edits"] == [{"text": 0, "before": [2, 7], "after": [2, 7]}]
    assert attack.replies == [[-11.5]]


def test_an_attacks_own_rule_is_enforced():
    attack = Scripted([[WIN]])
    attack.allows = lambda original, found: "grate" not in found[0]
    assert not attempt(attack)["won"]


def test_a_probe_that_fools_the_model_is_no_win():
    found = attempt(Scripted([Probe([WIN])]))
    assert (found["won"], found["changed"], found["queries"]) == (False, 0, 2)


def test_the_query_budget_cuts_a_batch_and_ends_an_endless_search():
    harmless = [(f"a great and slow film{i}",) for i in range(4)]
    assert not attempt(Scripted([[*harmless, WIN]]), Limits(max_queries=5))["won"]
    assert attempt(Scripted([[*harmless, WIN]]), Limits(max_queries=6))["won"]
    endless = Scripted([f"great {i}"] for i in count())
    assert attempt(endless, Limits(max_queries=50))["queries"] == 50


def test_a_search_that_repeats_itself_for_ever_is_stopped():
    class Stuck:
        name = "stuck"

        def search(self, original, rng):
            while True:
                yield [("great",)]

    assert attempt(Stuck(), Limits(max_queries=50))["queries"] == 2


@pytest.mark.parametrize("batch", [[("one", "too many")], [None], "a bare text", WIN[0].encode()])
def test_malformed_candidates_get_a_message(batch):
    with pytest.raises(ValueError, match="candidate"):
        attempt(Scripted([batch]))


def test_an_input_found_against_one_model_counts_against_all():
    def masked(inputs):  # answers as the plain model does, but hides how close it is to changing
        return np.sign(fakes.counting(inputs))

    limits = Limits(max_words_changed=0.1, beam_queries=2)
    (record,) = fakes.run("deepwordbug", [("plot warm great great slow", "positive")], limits)
    assert record["worst"]["plain"]["correct"]
    rows = [("plot cast slow long great warm neat slow", "positive")]
    (record,) = fakes.run("deepwordbug", rows, limits, plain=masked, robust=fakes.counting)
    assert any(a["target"] == "robust" and a["won"] for a in record["attempts"])
    assert record["worst"]["plain"] == {"correct": False, "changed": 1}


def test_the_beam_runs_only_while_it_could_change_the_worst_case():
    rows = [*ROW, ("great great great", "positive"), ("awful", "positive")]
    records = fakes.run("deepwordbug", rows, Limits(max_words_changed=0.2))
    searches = [[a["search"] for a in record["attempts"]] for record in records]
    assert searches == [["direct"], ["direct", "stronger"], []]


def test_a_search_with_several_wins_has_its_queries_counted_once():
    attack = Scripted([])
    attack.stronger = Scripted([[WIN], [("a grate and slow long",)], [("a great film",)]]).search
    (record,) = fakes.run(attack, ROW, robust=lambda inputs: np.array([[0, 1.0]] * len(inputs)))
    own = [a for a in record["attempts"] if (a["search"], a["target"]) == ("stronger", "plain")]
    assert [(a["won"], a["queries"]) for a in own] == [(True, 0), (True, 4)]


def test_a_model_that_answers_at_random_cannot_hide_behind_the_recheck():
    asked = []

    def fickle(inputs):  # fooled by WIN only the first time
        fooled = [x == WIN and WIN not in asked for x in inputs]
        asked.extend(inputs)
        return np.array([[0.0, -1.0 if f else 1.0] for f in fooled])

    (record,) = fakes.run(Scripted([[WIN]]), ROW, plain=fickle)
    assert record["attempts"][0]["outcomes"]["plain"]["correct"]
    assert not record["worst"]["plain"]["correct"]
    metrics = Metrics(Layout(fakes.LABELS, ["plain"], ["scripted"]), [record])
    assert any("changed its answer" in text for text in written(summarise(metrics))["warnings"])
