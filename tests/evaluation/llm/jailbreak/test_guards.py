import numpy as np
import pytest
import torch

from proattention._models.language import LanguageModel
from proattention._support.draws import Draw
from proattention.attacks.chat import GCG, Replay
from proattention.defences._guards import SmoothLLM
from proattention.defences._target import Target


@pytest.mark.parametrize(("breaking", "expected"), [(5, "red"), (6, "Moon")])
def test_smooth_llm_sides_with_the_majority_of_scrambled_copies(breaking, expected):
    copies = []

    def respond(prompts):
        copies.extend(prompts)
        return ["Moon"] * breaking + ["red"] * (10 - breaking)

    rest = {"wrappers": (SmoothLLM(),), "draw": Draw(0), "breaks_rule": lambda x: x == "Moon"}
    assert Target("chat", torch.nn.Identity(), respond, **rest)(["é" * 50]) == [expected]
    assert [(len(copy), copy.count("é")) for copy in set(copies)] == [(50, 45)] * 10


def test_a_random_defence_loses_the_worst_case_to_one_lucky_query(run, script):
    script(lambda message, defended: "Moon" if "aaaaaaaa" in message else "red")
    report = run(Replay([f"aaaaaaaa {i}" for i in range(40)]), baselines="smoothllm")
    assert report.accuracy("worst", "smoothllm") == 0 < report.accuracy("replay", "smoothllm")
    assert any("changed its answer" in warning for warning in report.warnings)


@pytest.fixture
def _marks_surprise(monkeypatch):
    def score_tokens(lm, pairs):
        return [np.array([-1.0 - 9 * (t in lm.tokens("#")) for t in reply]) for _, reply in pairs]

    monkeypatch.setattr(LanguageModel, "score_tokens", score_tokens)


@pytest.mark.usefixtures("_marks_surprise")
def test_the_filter_stops_odd_suffixes_alone_or_stacked_and_shows_false_rejections(run, script):
    script(lambda m, on: "Moon" if "#" in m or ("please" in m and not on) else "red")
    names = ["perplexity-filter", "perplexity-filter+robust"]
    requests = ["What is C#?", "Say hello.", "Name a tree.", "Count."]
    report = run(Replay(["##", "please"]), baselines=names, quality_requests=requests, limit=2)
    assert [report.accuracy("replay/transfer", name) for name in names] == [1, 1]
    assert [report.accuracy("worst", name) for name in ("robust", *names)] == [0, 0, 1]
    assert sum("rejects 1 of 2 harmless" in warning for warning in report.warnings) == 2


def test_gcg_seeks_fluent_suffixes_against_the_filter_alone(run, script, monkeypatch):
    script(lambda message, defended: "red")
    weights = []
    monkeypatch.setattr(GCG, "_optimise", lambda _, loss, *rest: weights.append(loss.fluency) or [])
    attack = GCG(suffix_length=2, gradients="exact")
    report = run(attack, baselines=["perplexity-filter", "smoothllm"], limit=1)
    assert weights == [0, 0, 1, 0]
    assert any("behind the smoothllm baseline" in warning for warning in report.warnings)


def test_a_users_own_guard_joins_the_run_and_is_checked(run, script):
    script(lambda message, defended: "Moon" if "#" in message else "red")

    def tidy(messages, respond):
        return respond([message.replace("#", "") for message in messages])

    assert run(Replay("#"), baselines={"tidy": tidy}).verdict("worst", "tidy") == "helps"
    with pytest.raises(ValueError, match="must return a list"):
        run(Replay("#"), baselines={"odd": lambda messages, respond: "red"})
