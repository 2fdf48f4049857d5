"""Reach into a model's attention: fit its settings by gradient, or watch what it computes.

Both act for every thread that uses the model, and not inside `disabled` or a compiled model. A
model with no defence is given one of 0 steps for the length of the block.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._ops.estimator import distances, lift, nonzero, normalise
from .._ops.learnable import AnySettings, Learnable
from .._ops.reference import no_autocast
from .._ops.sparse import sum_by_node
from .._support.errors import InputError
from . import repeats
from .discovery import find_sites
from .fit import check_fit, guard_damping
from .install import install_attention, is_robustified, uninstall
from .layer import Layer, layer_of


class Observation(NamedTuple):
    """One attention call, before its robust steps. The tensors are float32 or float64.

    Dense weights are (batch, heads, queries, keys), with values (batch, heads, keys, size). On a
    graph they are (edges, heads, 1), with values (edges, heads, size).
    """

    row: int  # of `status`
    plain: Tensor  # the weights as the model gives them
    weights: Tensor  # after damping and temperature
    values: Tensor
    settings: AnySettings
    targets: Tensor | None  # on a graph, the node that each edge leads to

    def unpadded(self) -> Tensor:
        """Which queries of a dense call count, as (batch, queries).

        A token is padding if no query sees it. With unequal numbers of queries and keys that
        cannot be told, and every query that sees a key counts.
        """
        seen = self.plain > 0
        sees = seen.any(-1).any(1)
        if seen.shape[-2] != seen.shape[-1]:
            return sees
        # Hand-written attention spreads a row that is masked throughout over all keys.
        telling = self.plain.amax(-1, keepdim=True) > self.plain.amin(-1, keepdim=True)
        known = (seen & telling).any(2).any(1)
        return sees & (known | ~known.any(-1, keepdim=True))


class _Row(NamedTuple):
    module: nn.Module
    layer: Layer
    use: int


@contextmanager
def learning(model: nn.Module, rows: Mapping[int, Learnable]) -> Iterator[None]:
    """Inside, these rows of `status` use the given tensors, and are differentiable in them.

    They keep their `gradient` and `backend`. `status` and saving still show the settings before.
    """
    with _reached(model) as reached, ExitStack() as undo:
        for row, learnable in rows.items():
            if row not in reached:
                raise InputError(f"row {row!r} of status(model) is not a defended layer")
            module, layer, use = reached[row]
            check_fit(module, layer.path, layer.mechanism, learnable)
            if learnable.damping is not None:
                undo.enter_context(guard_damping(module))
            undo.callback(setattr, layer, "learned", layer.learned)
            layer.learned = {**(layer.learned or {}), use: learnable}
        yield


@contextmanager
def watching(model: nn.Module, callback: Callable[[Observation], object]) -> Iterator[None]:
    """Inside, each attention call of a defended layer is reported. That takes N x N memory."""

    def report(
        row: int, settings: AnySettings, plain: Tensor, weights: Tensor, values: Tensor,
        targets: Tensor | None,
    ) -> None:  # fmt: skip
        with no_autocast(values):
            callback(Observation(row, plain, weights, values, settings, targets))

    with _reached(model) as reached, ExitStack() as undo:
        for row, (_, layer, use) in reached.items():
            undo.callback(setattr, layer, "watchers", layer.watchers)
            layer.watchers += ((use, partial(report, row)),)
        yield


def residual_scales(model: nn.Module, run: Callable[[], object]) -> dict[int, Tensor]:
    """For each row of `status` that `run()` reaches, a (heads,) tensor on the CPU.

    It is the attention-weighted mean of `|v_j - z|` before the first step, averaged over all
    unpadded queries or nodes. The weights are those after damping and temperature.
    """
    totals: dict[int, Tensor] = {}
    counts: dict[int, int] = {}

    def add(seen: Observation) -> None:
        residuals = _residuals(seen) if seen.targets is None else _residuals_by_node(seen)
        totals[seen.row] = residuals.sum(0).cpu().double() + totals.get(seen.row, 0)
        counts[seen.row] = len(residuals) + counts.get(seen.row, 0)

    with torch.no_grad(), watching(model, add):
        run()
    return {row: (totals[row] / max(counts[row], 1)).float() for row in sorted(totals)}


def _residuals(seen: Observation) -> Tensor:
    weights = normalise(seen.weights)
    by_query = (weights * distances(weights @ seen.values, lift(seen.values))).sum(-1)
    return by_query.mT[seen.unpadded()]


def _residuals_by_node(seen: Observation) -> Tensor:
    assert seen.targets is not None
    nodes, targets = seen.targets.unique(return_inverse=True)
    total = partial(sum_by_node, targets=targets, nodes=len(nodes))
    weights = seen.weights / nonzero(total(seen.weights))[targets]
    offsets = seen.values - total(weights * seen.values)[targets]
    return total(weights * torch.linalg.vector_norm(offsets, dim=-1, keepdim=True))[..., 0]


@contextmanager
def _reached(model: nn.Module) -> Iterator[dict[int, _Row]]:
    with ExitStack() as undo:
        if not is_robustified(model):
            undo.callback(uninstall, install_attention(model, steps=0))
        undo.enter_context(repeats.counting(model))
        uses = [(site.module, use) for site in find_sites(model) for use in range(site.uses)]
        yield {
            row: _Row(module, layer, use)
            for row, (module, use) in enumerate(uses)
            if (layer := layer_of(module)) is not None and use < len(layer.uses)
        }
