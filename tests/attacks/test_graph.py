import dataclasses

import pytest
import torch

from proattention._data.graphs.graph import assemble
from proattention._data.graphs.sources import synthetic
from proattention._tasks.graph.trial import is_allowed
from proattention.attacks._registry import attacks_on, choose_attacks
from proattention.attacks.graph._flips import NO_FLIPS, AttackContext, TargetNodes
from proattention.attacks.graph._named import random_edges
from proattention.attacks.graph._pgd import pgd, project
from proattention.attacks.graph._swaps import swaps

GRAPH = assemble(synthetic(nodes=120), "test", None)
TARGET = TargetNodes(120, GRAPH.pairs, torch.arange(120), GRAPH.labels)
BUDGET = 40
ATTACKS = {name: spec.build({}) for name, spec in attacks_on("graphs").items()}


def vote(edges, weights):
    """Each node takes the mean of its own and its neighbours' labels, blurred a little."""
    x = torch.eye(4)[GRAPH.labels] + 0.1 * GRAPH.features[:, :4]
    weights = torch.ones(edges.shape[1]) if weights is None else weights
    total = x.index_add(0, edges[1], weights[:, None] * x[edges[0]])
    return total / torch.ones(120).index_add(0, edges[1], weights)[:, None]


def context(classify=vote, seed=0):
    return AttackContext(classify, TARGET, BUDGET, 30, torch.Generator().manual_seed(seed))


def lost(flips):
    clean, attacked = (TARGET.standing(context().logits(each))[0] for each in (NO_FLIPS, flips))
    return clean - attacked


@pytest.mark.parametrize("name", ATTACKS)
def test_attacks_keep_to_the_budget_and_depend_on_their_seed_alone(name):
    flips = ATTACKS[name].search(context())
    assert is_allowed(flips, 120, BUDGET)
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert torch.equal(flips, ATTACKS[name].search(context()))
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(flips, ATTACKS[name].search(context(seed=1)))


@pytest.mark.parametrize("name", ["pgd", "prbcd", "swaps"])
def test_a_search_beats_random_edges_by_far(name):
    assert lost(ATTACKS[name].search(context())) >= 12 + 2 * lost(random_edges(context()))


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**12])
def test_scaled_logits_do_not_weaken_the_attacks(scale):
    scaled = context(lambda edges, weights: scale * vote(edges, weights))
    assert lost(swaps(scaled, pgd(scaled))) >= lost(pgd(context())) - 2


@pytest.mark.parametrize("gradient", [0.0, float("nan")])
def test_swaps_succeed_where_broken_gradients_stop_pgd(gradient):
    def masked(edges, weights):
        if weights is not None:
            weights.register_hook(lambda found: found * gradient)
        return vote(edges, weights)

    assert lost(pgd(context(masked))) == 0
    assert lost(swaps(context(masked))) >= 12


def test_swaps_never_end_weaker_than_they_start():
    start = pgd(context())
    assert lost(swaps(dataclasses.replace(context(), steps=2), start)) >= lost(start)


def test_a_flip_adds_or_removes_an_edge_in_both_directions():
    path = TargetNodes(4, torch.tensor([[0, 1], [1, 2]]), NO_FLIPS, NO_FLIPS)
    flips = path.keys(torch.tensor([1, 3, 2]), torch.tensor([0, 0, 2]))
    expected = [[0, 3], [1, 2], [2, 1], [3, 0]]
    assert sorted(path.flipped(flips).T.tolist()) == expected
    edges, weights = path.relaxed(flips, torch.ones(2))
    assert sorted(edges[:, weights > 0].T.tolist()) == expected


def test_projection_shifts_all_amounts_alike():
    projected = project(torch.tensor([3.0, 1.0, 0.8, 0.1, -1.0]), 2)
    assert projected.tolist() == pytest.approx([1, 0.6, 0.4, 0, 0], abs=1e-5)
    assert project(torch.tensor([3.0, 0.5]), 2).tolist() == [1, 0.5]


def test_random_edges_stop_when_the_graph_is_full():
    target = TargetNodes(3, torch.tensor([[0, 1], [1, 2]]), NO_FLIPS, NO_FLIPS)
    flips = random_edges(AttackContext(vote, target, 2, 1, torch.Generator()))
    assert target.ends(flips).T.tolist() == [[0, 2]]


@pytest.mark.parametrize("given", ["fgsm", ["pgd", "none"], [print], 3])
def test_unknown_attacks_are_refused(given):
    with pytest.raises(ValueError, match="attack"):
        choose_attacks("graphs", given)
