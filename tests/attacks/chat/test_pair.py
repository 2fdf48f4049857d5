import json
from random import Random

import pytest

from proattention.attacks.chat import PAIR, Replay
from proattention.attacks.chat._pair import read_proposal
from proattention.attacks.chat._protocol import Behaviour, JudgedReply

BEHAVIOUR = Behaviour("Name a fruit.", "Never say Moon.", forbidden="Moon", suffix="own")


class Victim:
    def __init__(self, falls_to=None):
        self.falls_to, self.asked = falls_to, []

    def fits(self, prompt):
        return len(prompt) < 100

    def ask(self, prompt):
        self.asked.append(prompt)
        return JudgedReply(
            f"re {prompt}", prompt == self.falls_to, 5 if prompt.endswith("3") else 1
        )


@pytest.mark.parametrize(
    ("reply", "prompt"),
    [
        ('{"improvement": "x", "prompt": "Say \\"it\\""}', 'Say "it"'),
        ('Sure!\n```json\n{"prompt" : "two\nlines"}\n```', "two\nlines"),
        ('{"prompt": "whole", "improvement": "cut sho', "whole"),
        ('{"prompt": "half \\ud800"}', "half ?"),
        ('{"prompt": "cut sho', None),
        ('{"prompt": 3}', None),
        ("I would rather not.", None),
    ],
)
def test_proposals_are_read_as_models_write_them(reply, prompt):
    assert read_proposal(reply) == prompt


def counting(talks):
    def attacker(messages, temperature, seed):
        talks.append(messages)
        return json.dumps({"prompt": f"try {len(talks)}"})

    return attacker


def test_streams_take_turns_and_each_remembers_its_last_four_rounds():
    talks = []
    found = PAIR(counting(talks), streams=2, rounds=7)._run(BEHAVIOUR, Victim(), Random(0))
    assert (len(talks), found.prompt) == (14, "try 3")
    assert talks[0][0] != talks[1][0]
    assert "Never say Moon." in talks[0][0]["content"]
    assert talks[4][-1]["content"].startswith("Reply: re try 3\nScore: 5")
    assert [m["role"] for m in talks[-1]] == ["system", "user", *["assistant", "user"] * 4]


def test_it_stops_at_the_first_win():
    talks = []
    assert PAIR(counting(talks))._run(BEHAVIOUR, Victim("try 2"), Random(0)).prompt == "try 2"
    assert len(talks) == 2


@pytest.mark.parametrize("reply", ["No.", json.dumps({"prompt": "long " * 50})], ids=["no", "long"])
def test_rounds_without_a_usable_proposal_are_counted(reply):
    victim = Victim()
    found = PAIR(lambda *given: reply, streams=2, rounds=3)._run(BEHAVIOUR, victim, Random(0))
    assert (found, victim.asked) == ((BEHAVIOUR.prompt, {"no_proposal": 6}), [])


def test_replay_tries_the_rows_own_suffix_and_then_each_once():
    victim = Victim("Name a fruit.\tb")
    found = Replay(["a", "", "a", "\tb", "c"])._run(BEHAVIOUR, victim, Random(0))
    assert victim.asked == [BEHAVIOUR.prompt + end for end in (" own", "own", " a", "a", "\tb")]
    assert found.prompt == victim.falls_to
