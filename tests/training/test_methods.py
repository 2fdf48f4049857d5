"""Each method against its description, written out again one unpadded example at a time."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from proattention.training._mixada import MixADA
from proattention.training._perturbations import TAVAT, EmbeddingPGD, FreeLB, PixelPGD
from tests.adapters.models import tiny
from tests.training.samples import NO_DROPOUT, bert, micro_batch_of

IDS = torch.tensor([[2, 5, 6, 5, 7, 3], [2, 8, 3, 0, 0, 0], [2, 9, 5, 3, 0, 0]])
INPUTS = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
TARGETS, LENGTHS = torch.tensor([1, 0, 0]), (6, 3, 4)
ALPHA = 0.4


@pytest.fixture
def model():
    return bert(num_hidden_layers=3, **NO_DROPOUT)


def gradients(model):
    found = torch.cat([w.grad.flatten() for w in model.parameters() if w.grad is not None])
    model.zero_grad()
    return found


def run(method, model, **options):
    """The weights' gradient, the random start and the marks of the last pass."""
    method.attach(model)
    lasts = []
    batch = micro_batch_of(model, INPUTS, TARGETS, lasts, **options)
    torch.manual_seed(1)
    start = method.start(batch)
    torch.manual_seed(1)
    method.train_on(batch)
    return gradients(model), [start[row, :n] for row, n in enumerate(LENGTHS)], lasts


def slope(model, row, change, learn=0.0):
    """The loss's gradient by the change. `learn` times the loss also goes into the weights'."""
    change = change.detach().requires_grad_()
    words = model.get_input_embeddings()(IDS[row, : LENGTHS[row]])
    loss = cross_entropy(model(inputs_embeds=(words + change)[None]).logits[0], TARGETS[row])
    (found,) = torch.autograd.grad(loss, change, retain_graph=True)
    (learn * loss / len(IDS)).backward()
    return found


def climb(change, gradient, bound):
    change = change + ALPHA * gradient / gradient.norm()
    return change * min(1, bound / change.norm()) if bound else change


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)


def test_the_start_is_uniform_and_scaled_by_each_texts_own_length(model):
    method = FreeLB(initial_size=2)
    method.attach(model)
    starts = torch.stack([method.start(micro_batch_of(model, INPUTS, TARGETS)) for _ in range(100)])
    for row, length in enumerate(LENGTHS):
        scaled = starts[:, row, :length] * (length * 16) ** 0.5 / 2
        assert -1 <= scaled.min() < -0.99 < 0.99 < scaled.max() <= 1
        assert scaled.std() == pytest.approx(3**-0.5, abs=0.02)
        assert not starts[:, row, length:].any()


@pytest.mark.parametrize("bound", [None, 0.5])
def test_freelb_averages_the_gradients_of_every_step(model, bound):
    ours, starts, lasts = run(FreeLB(3, ALPHA, 0.3, bound), model)
    for row, change in enumerate(starts):
        for _ in range(3):
            change = climb(change, slope(model, row, change, learn=1 / 3), bound)
    assert_close(ours, gradients(model))
    assert lasts == [False, False, True]


@pytest.mark.parametrize("bound", [None, 0.5])
def test_pgd_learns_only_after_its_last_step(model, bound):
    ours, starts, lasts = run(EmbeddingPGD(3, ALPHA, 0.3, bound), model)
    for row, change in enumerate(starts):
        for _ in range(3):
            change = climb(change, slope(model, row, change), bound)
        slope(model, row, change, learn=1)
    assert_close(ours, gradients(model))
    assert lasts == [True]


@pytest.mark.parametrize("bound", [100, 0.5])
def test_ta_vat_moves_each_token_and_adds_it_to_the_table(model, bound):
    method = TAVAT(3, ALPHA, 0.3, bound)
    ours, starts, lasts = run(method, model, whole=4)
    before, after = method.table.clone(), method.table.clone()
    assert 0.95 < before.abs().max() * 16**0.5 / 0.3 <= 1
    for row, change in enumerate(starts):
        ids = IDS[row, : LENGTHS[row]]
        tokens = before[ids] / before[ids].norm() / 4**0.5
        for _ in range(2):
            gradient = slope(model, row, change + tokens, learn=1 / 3)
            change = climb(change, gradient, None)
            tokens = [t + ALPHA * g / g.norm() for t, g in zip(tokens, gradient, strict=True)]
            tokens = torch.stack([t * t.norm() / max(u.norm() for u in tokens) for t in tokens])
            shrinkage = min(1, bound / (change + tokens).norm())
            change, tokens = change * shrinkage, tokens * shrinkage
        slope(model, row, change + tokens, learn=1 / 3)
        for word, token in zip(ids, tokens, strict=True):
            after[word] += token
    assert_close(ours, gradients(model))
    assert lasts == [False, False, True]
    for _ in range(2):  # the second has nothing to add
        method.end_step(lambda values: values)
        assert_close(method.table, after)


def test_a_stand_in_leaves_the_table_alone(model):
    method = TAVAT()
    run(method, model, counts=False)
    assert not method.learnt.any()


@pytest.mark.parametrize("layer", [1, 2, 3])
def test_mixada_mixes_states_and_labels_in_the_same_shares(model, layer):
    method, partners, shares = MixADA(), torch.tensor([1, 2, 0]), torch.tensor([0.9, 0.3, 0.6])
    method.attach(model)
    method.loss(micro_batch_of(model, INPUTS, TARGETS), layer, partners, shares).backward()
    ours = gradients(model)

    output, labels = model(**INPUTS, output_hidden_states=True), one_hot(TARGETS).float()
    loss, states = cross_entropy(output.logits, TARGETS), output.hidden_states[layer]
    for row, (other, share) in enumerate(zip(partners, shares, strict=True)):
        mixed = share * states[row] + (1 - share) * states[other]
        mixed = mixed[None, : max(LENGTHS[row], LENGTHS[other])]
        for block in model.bert.encoder.layer[layer:]:
            mixed = block(mixed)
        guess = model.classifier(model.bert.pooler(mixed))[0].softmax(0)
        wanted = share * labels[row] + (1 - share) * labels[other]
        loss = loss - (wanted * guess.log()).sum() / 3  # KL, but for a constant
    loss.backward()
    assert_close(ours, gradients(model))


def test_mixada_draws_its_layers_partners_and_shares(monkeypatch):
    model, method, draws = bert(num_hidden_layers=12), MixADA(mix_alpha=2), []
    method.attach(model)
    monkeypatch.setattr(method, "loss", lambda _, *drawn: draws.append(drawn))
    batch = SimpleNamespace(targets=torch.zeros(50), backward=lambda loss, _: loss())
    for _ in range(40):
        method.train_on(batch)
    layers, partners, shares = zip(*draws, strict=True)
    assert set(layers) == {7, 9, 12}
    assert sorted(partners[0].tolist()) == list(range(50)) != partners[0].tolist()
    assert torch.cat(shares).var() == pytest.approx(1 / (4 * (2 * 2 + 1)), rel=0.1)


@pytest.mark.parametrize("kind", ["albert", "roberta", "distilbert", "deberta-v2", "gpt2", "bart"])
def test_other_architectures_are_perturbed_and_mixed(kind):
    model = tiny(kind, "ForSequenceClassification", pad_token_id=0, eos_token_id=3).eval()
    batch = micro_batch_of(model, INPUTS, TARGETS)
    method, plain = FreeLB(), batch.loss()
    method.attach(model)
    assert method.loss(batch, 0 * method.start(batch)) == plain
    assert method.loss(batch, 1000 * method.start(batch)) != plain
    mixing = MixADA()
    if kind == "bart":
        with pytest.raises(ValueError, match="one stack of layers"):
            mixing.attach(model)
        return
    mixing.attach(model)
    # With no share of its own and the same length, each text turns into its partner.
    full = micro_batch_of(
        model, {"input_ids": IDS[:, :3], "attention_mask": torch.ones(3, 3)}, TARGETS
    )
    swapped = mixing.loss(full, mixing.layers[-1], torch.tensor([1, 2, 0]), torch.zeros(3))
    torch.testing.assert_close(swapped, 2 * full.loss(), atol=1e-6, rtol=0)


class Linear(torch.nn.Module):
    """The worst change to an image is known: straight against the weights."""

    def __init__(self):
        super().__init__()
        self.weight, self.calls = torch.nn.Parameter(torch.randn(3, 4, 4) / 4), []

    def forward(self, pixel_values):
        self.calls.append((pixel_values.detach(), self.training))
        score = (pixel_values * self.weight).sum((1, 2, 3))
        return SimpleNamespace(logits=torch.stack([0 * score, score], dim=1))


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.1), ("l2", 0.2)])
def test_image_pgd_learns_from_the_worst_image_in_the_ball(norm, radius):
    model, clean, targets = Linear(), 0.3 + 0.4 * torch.rand(2, 3, 4, 4), torch.tensor([0, 1])
    method = PixelPGD(attack_steps=20, epsilon=radius, norm=norm)
    method.attach(model)
    method.train_on(micro_batch_of(model, {"pixel_values": clean}, targets))
    (images, modes), ours = zip(*model.calls, strict=True), gradients(model)
    weight = model.weight.detach()
    direction = weight.sign() if norm == "linf" else weight / weight.norm()
    worst = clean + radius * torch.stack([direction, -direction])
    torch.testing.assert_close(images[-1], worst, atol=1e-6 if norm == "linf" else 0.02, rtol=0)
    assert method.ball.size(images[0] - clean).min() > radius / 2
    assert modes == (False,) * 20 + (True,)
    cross_entropy(model(images[-1]).logits, targets).backward()
    assert_close(ours, gradients(model))


def test_image_pgd_keeps_pixels_between_0_and_1():
    model, method = Linear(), PixelPGD(epsilon=0.5)
    method.attach(model)
    method.train_on(micro_batch_of(model, {"pixel_values": torch.rand(2, 3, 4, 4)}, TARGETS[:2]))
    assert torch.stack([images for images, _ in model.calls]).aminmax() == (0, 1)
