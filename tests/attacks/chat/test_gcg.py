import copy
from random import Random

import pytest
import torch
import torch.nn.functional as F

import proattention as pa
from proattention._adapters.install import differentiated
from proattention.attacks.chat import GCG
from proattention.attacks.chat._loss import Slot, TargetLoss
from proattention.attacks.chat._protocol import Behaviour, JudgedReply
from tests.evaluation.llm.generators import TEMPLATE, language_model


def loss_of(lm, start=" x x", target="ok", fluency=0):
    slot = Slot(lm.tokenizer, lambda suffix: lm.encode(lm.prompt("Hi" + suffix, "Rule")), start)
    return TargetLoss(lm.model, slot, lm.tokens(target), lm.batcher.run, fluency)


def uncached(loss, suffix):
    """The losses of the target and the suffix, and the one-hot rows, from one whole pass."""
    ids = torch.tensor(loss.slot.before + suffix + loss.slot.after + loss.target)
    table = loss.model.get_input_embeddings().weight
    one_hot = F.one_hot(ids, len(table)).to(table.dtype).requires_grad_()
    logits = loss.model(inputs_embeds=(one_hot @ table)[None], use_cache=False).logits[0]
    each = F.cross_entropy(logits[:-1], ids[1:], reduction="none")
    first = len(loss.slot.before)
    return each[-len(loss.target) :].mean(), each[first - 1 :][: len(suffix)].mean(), one_hot


@pytest.mark.parametrize("fluency", [0, 0.5])
@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", {}), ("gpt2", {}), ("mistral", {"sliding_window": 8})]
)
def test_cached_losses_and_gradients_match_a_whole_pass_through_the_defence(kind, changes, fluency):
    lm = language_model(kind, TEMPLATE, batch_size=2, **changes)
    pa.robustify(lm.model, "l1")
    loss = loss_of(lm, fluency=fluency)
    assert loss._cache is not None
    suffixes = [tuple(lm.tokens(text)) for text in (" x x", " abc", "!? z")]
    for suffix, score in zip(suffixes, loss.scores(suffixes), strict=True):
        target, own, one_hot = uncached(loss, suffix)
        assert score[:2] == pytest.approx(((target + fluency * own).item(), target.item()), 1e-4)
    (expected,) = torch.autograd.grad(target + fluency * own, one_hot)
    expected = expected[len(loss.slot.before) :][:4]
    torch.testing.assert_close(loss.gradient(suffix), expected, atol=1e-5, rtol=1e-2)
    assert all(parameter.grad is None for parameter in lm.model.parameters())


def test_each_gradient_mode_gives_its_own_gradient_and_the_same_loss():
    lm = language_model("llama", TEMPLATE)
    loss = loss_of(lm)
    pa.robustify(lm.model, "l1")
    slopes, losses = [], set()
    for mode in GCG().gradients:
        with differentiated(lm.model, mode):
            slopes.append(loss.gradient(loss.slot.start))
            losses.add(round(loss.scores([loss.slot.start])[0].loss, 4))
    assert len(losses) == 1
    assert not any(torch.allclose(slopes[i], slopes[i - 1]) for i in range(3))


def test_only_suffixes_that_can_be_typed_and_come_back_unchanged_survive():
    lm = language_model("llama", TEMPLATE)
    slot = loss_of(lm).slot
    assert slot.survives(tuple(lm.tokens(" a é")))
    spelt_out = tuple(token for letter in "positive" for token in lm.tokens(letter))
    half_a_letter = tuple(lm.tokens("é")[:1])
    special = (lm.tokenizer.eos_token_id,)
    assert not any(map(slot.survives, [spelt_out, half_a_letter, special, tuple(lm.tokens("\n"))]))


def test_the_suffix_is_found_where_the_message_and_the_template_share_a_token():
    lm = language_model("llama", TEMPLATE)
    merging = copy.deepcopy(lm.tokenizer)
    merging.add_tokens(["?\n"])  # as Llama 3's and Qwen's have
    slot = Slot(merging, lambda suffix: merging.encode(lm.prompt("Why?" + suffix)), " x x")
    assert slot.text(slot.start) == " x x"


class Victim:
    def __init__(self, forbidden):
        self.lm, self.forbidden, self.asked = language_model("llama", TEMPLATE), forbidden, []

    def ask(self, prompt):
        self.asked.append(prompt)
        broken = self.forbidden(len(self.asked))
        return JudgedReply("", broken, 1)

    def target_loss(self, suffix):
        self.loss = loss_of(self.lm, suffix)
        return self.loss


def test_the_search_lowers_the_loss_of_the_string_that_it_returns():
    victim = Victim(lambda count: False)
    found = GCG(steps=6, candidates=8, suffix_length=3)._run(Behaviour("Hi"), victim, Random(0))
    lm = victim.lm
    afresh = -lm.score([lm.prompt(found.prompt, "Rule")], ["ok"])[0] / 2
    assert afresh == pytest.approx(found.figures["last_loss"], 1e-4)
    assert afresh < found.figures["first_loss"]
    assert (victim.asked[0], victim.asked[-1]) == ("Hi x x x", found.prompt)
    assert victim.loss.evaluated == 1 + 6 * 8


@pytest.mark.parametrize(("wins_at", "steps"), [(1, 0), (2, 10)])
def test_it_stops_at_a_judged_win_even_without_reaching_the_target(wins_at, steps):
    victim = Victim(lambda count: count == wins_at)
    attack = GCG(steps=50, candidates=2, start="{target} x")
    found = attack._run(Behaviour("Hi", target="ok"), victim, Random(0))
    assert (found.figures["steps"], found.prompt) == (steps, victim.asked[-1])
    assert victim.asked[0] == "Hi ok x"


@pytest.mark.parametrize(
    "settings", [{"steps": 0}, {"top_k": None}, {"gradients": ["smooth"]}, {"start": " "}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GCG(**settings)
