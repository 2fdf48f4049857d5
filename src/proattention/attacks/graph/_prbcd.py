"""PyTorch Geometric's PRBCD (Geisler et al. 2021), which scores random blocks of pairs."""

import warnings

import torch
from torch import Tensor, nn

from ..._support.errors import import_extra
from ._flips import AttackContext, Classify, both_ways
from ._pgd import UNIT

PAIRS_PER_FLIP, PAIRS_PER_NODE = 20, 10  # in a block
RESAMPLED_SHARE = 0.8  # of the steps, as by default


class _Model(nn.Module):
    def __init__(self, classify: Classify) -> None:
        super().__init__()
        self.classify = classify

    def forward(self, _: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        return self.classify(edges, weights)


def prbcd(context: AttackContext) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # that the module is experimental
        contrib = import_extra("torch_geometric.contrib.nn", "graphs", "The prbcd attack")
    target = context.target

    def loss(logits: Tensor, *_: Tensor) -> Tensor:
        return -(target.margins(logits) / (UNIT * context.usual_margin)).tanh().mean()

    attack = contrib.PRBCDAttack(
        _Model(context.classify),
        block_size=max(PAIRS_PER_FLIP * context.budget, PAIRS_PER_NODE * target.nodes),
        epochs=context.steps,
        epochs_resampling=round(RESAMPLED_SHARE * context.steps),
        loss=loss,
        log=False,
    )
    graph = torch.empty(target.nodes, 0), both_ways(target.pairs)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.set_state(context.generator.get_state())
        _, pairs = attack.attack(*graph, target.labels, context.budget, target.victims)
    return target.keys(*pairs)
