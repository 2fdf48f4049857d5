"""The forward and backward passes over tiles. The backward pass recomputes each tile."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor

from ..._penalties import WeightFunction
from ..call import Call, coefficient_table, working_dtype
from ..custom_op import empty_output
from ..estimator import lift
from ..reference import no_autocast
from ..scores import capped_scores, softmax_weights
from .irls import Iteration
from .tiles import Tile, tile_call, tiles


class _TileAttention:
    """Attention within one tile. The call is in the working dtype, with a key head per head."""

    def __init__(
        self,
        call: Call,
        lifted: Tensor,
        table: Tensor,
        generator: torch.Generator | None,
        function: WeightFunction | None,
    ) -> None:
        self.call = call
        self.scores = capped_scores(call)
        self.softmax = softmax_weights(self.scores, call)
        self.dropout = None if generator is None else self._draw_dropout(generator)
        weights = self.softmax if self.dropout is None else self.softmax * self.dropout
        self.iteration = Iteration(weights, call.value, lifted, table, function)

    def _draw_dropout(self, generator: torch.Generator) -> Tensor:
        survival = 1 - self.call.dropout_p
        kept = torch.empty_like(self.softmax).bernoulli_(survival, generator=generator)
        return kept.div_(survival or 1)

    def gradients(self, grad: Tensor, wanted: list[str]) -> dict[str, Tensor]:
        call = self.call
        grad_weights, grad_value = self.iteration.backward(grad, call.steps, call.gradient)
        if self.dropout is not None:
            grad_weights *= self.dropout
        centre = (grad_weights * self.softmax).sum(-1, keepdim=True)
        grad_scores = grad_weights.sub_(centre).mul_(self.softmax)
        grads = {"value": grad_value}
        if "sinks" in wanted:
            grads["sinks"] = (centre * (self.softmax.sum(-1, keepdim=True) - 1)).sum((0, 2, 3))
        if "bias" in wanted and call.bias is not None:
            grads["bias"] = grad_scores.sum_to_size(call.bias.shape)
        if call.softcap is not None:
            grad_scores = grad_scores * (1 - (self.scores / call.softcap).square())
        if "query" in wanted:
            grads["query"] = (grad_scores @ call.key).mul_(call.scale)
        if "key" in wanted:
            grads["key"] = grad_scores.mT @ (call.query * call.scale)
        return grads


def _for_each_head(x: Tensor, group: int) -> Tensor:
    """Contiguous, since every product would otherwise copy a strided batch again."""
    return x.contiguous() if group == 1 else x.repeat_interleave(group, 1)


def _walk(
    call: Call, seed: Tensor | None, function: WeightFunction | None
) -> Iterator[tuple[Tile, _TileAttention]]:
    like = call.query.new_empty(0, dtype=working_dtype(call.query.dtype))
    heads = call.query.shape[1]
    table = coefficient_table(call.coefficients, like).expand(-1, heads, -1, -1)
    generator = None if seed is None else torch.Generator(like.device).manual_seed(int(seed))
    for index, same_heads in groupby(tiles(call), lambda tile: (tile.batch, tile.key_heads)):
        key, value = (
            _for_each_head(x[index].to(like.dtype), heads // x.shape[1])
            for x in (call.key, call.value)
        )
        lifted = lift(value)
        for tile in same_heads:
            part = tile_call(call, tile)
            part = part._replace(
                query=part.query.to(like.dtype),
                key=key[:, :, tile.keys],
                value=value[:, :, tile.keys],
            )
            yield (
                tile,
                _TileAttention(
                    part, lifted[:, :, tile.keys], table[:, tile.heads], generator, function
                ),
            )


def forward(call: Call, seed: Tensor | None, function: WeightFunction | None = None) -> Tensor:
    output = empty_output(call).zero_()
    with no_autocast(output):
        for tile, attention in _walk(call, seed, function):
            output[tile.rows] = attention.iteration.forward(call.steps)
    return output


def backward(
    call: Call,
    seed: Tensor | None,
    grad: Tensor,
    wanted: list[str],
    function: WeightFunction | None = None,
) -> list[Tensor]:
    """The gradients of the call's fields named in `wanted`."""
    dtype = working_dtype(call.query.dtype)
    totals = {name: grad.new_zeros(getattr(call, name).shape, dtype=dtype) for name in wanted}
    views = call._replace(**totals)  # type: ignore[arg-type]
    with no_autocast(grad):
        for tile, attention in _walk(call, seed, function):
            grads = attention.gradients(grad[tile.rows].to(dtype), wanted)
            targets = tile_call(views, tile)
            for name in wanted:
                target, share = getattr(targets, name), grads[name]
                if share.shape != target.shape:  # a key head gathers from all heads of its group
                    share = share.unflatten(1, (target.shape[1], -1)).sum(2)
                target += share
    return [totals[name].to(getattr(call, name).dtype) for name in wanted]
