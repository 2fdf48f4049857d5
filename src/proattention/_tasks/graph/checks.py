"""Check, before any training, that attacks on the edges can reach a model."""

import torch
from torch import Tensor

from ..._support.errors import InputError
from ...attacks.graph._flips import NO_FLIPS, TargetNodes
from ...defences._target import Target

_PROBES = 50


def reads_edges(
    name: str, target: Target, tested: TargetNodes, classes: int, gradients: bool
) -> bool:
    """Whether edges matter to a model. Raises if the attacks could not reach them."""
    draws = torch.Generator().manual_seed(0)
    probes = tested.keys(*torch.randint(tested.nodes, (2, _PROBES), generator=draws)).unique()
    clean = _first_pass(name, target, tested)
    if clean.shape[1] < classes:
        raise InputError(f"the {name} model has {clean.shape[1]} outputs for {classes} classes")
    if not clean.isfinite().any():
        raise InputError(f"the {name} model's output on the clean graph is not a number")
    # A model may prune unlikely edges such as the probes, so its real ones are taken away too.
    if all(
        torch.equal(clean, target((tested.flipped(flips), None)))
        for flips in (probes, tested.edges[1:])
    ):
        return False
    if gradients and not _follows_weights(target, tested, probes, clean):
        layers = ", ".join(target.run.weighted.unreached[:5]) or "its own code, or randomness"
        raise InputError(
            f"gradients cannot reach the edges of the {name} model, because of {layers}. "
            "Use the attack 'swaps', which needs none."
        )
    return True


def _first_pass(name: str, target: Target, tested: TargetNodes) -> Tensor:
    try:
        return target((tested.flipped(NO_FLIPS), None))
    except (TypeError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"the {name} model must run as model(x, edge_index) or model(data), on "
            f"{target.run.features.shape[1]:,} features: {error}"
        ) from error


@torch.enable_grad()
def _follows_weights(target: Target, tested: TargetNodes, probes: Tensor, clean: Tensor) -> bool:
    """Whether edges of weight 0 leave the output alone, and still have a gradient."""
    if target.run.weighted.unreached:
        return False
    relaxed = target(tested.relaxed(probes, torch.zeros(len(probes), requires_grad=True)))
    rounding = max(1e-2, 8 * torch.finfo(target.run.features.dtype).eps) * clean.nan_to_num().std()
    return relaxed.requires_grad and not ((relaxed - clean).abs() > rounding).any()
