"""Cut a call into tiles of whole rows, each small enough to stay in cache."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from torch import Tensor

from ..call import Call

CPU_TILE_SCORES = 2**17  # 512 KiB a matrix in float32
ACCELERATOR_TILE_SCORES = 2**23  # there, launches cost more than cache misses
MIN_ROWS = 64  # with fewer, the products are bound by reading keys and values
BANDED_ROWS = 128  # short tiles waste little on the hidden side of a diagonal


class Tile(NamedTuple):
    batch: slice
    heads: slice
    key_heads: slice
    queries: slice
    keys: slice

    @property
    def rows(self) -> tuple[slice, ...]:
        return self.batch, self.heads, self.queries

    @property
    def columns(self) -> tuple[slice, ...]:
        return self.batch, self.key_heads, self.keys

    def of_mask(self, mask: Tensor) -> Tensor:
        """This tile's part of something that broadcasts to the scores."""
        parts = zip((*self.rows, self.keys), mask.shape, strict=True)
        return mask[tuple(part if size > 1 else slice(None) for part, size in parts)]


def tiles(call: Call) -> Iterator[Tile]:
    """Every tile in which some query may see a key."""
    batch, heads, queries, _ = call.query.shape
    key_heads, keys = call.key.shape[1:3]
    if 0 in (batch, heads, queries, keys):
        return
    group = heads // key_heads
    budget = CPU_TILE_SCORES if call.query.is_cpu else ACCELERATOR_TILE_SCORES
    rows = max(MIN_ROWS // group, budget // (keys * group), 1)
    if call.query.is_cpu and (call.first_diagonal is not None or call.last_diagonal is not None):
        rows = min(rows, BANDED_ROWS)
    rows = min(rows, queries)
    # Widened copies of the keys and values count too: in decoding they outweigh the scores.
    size = call.value.shape[3]
    per_key_head = group * max(keys, size) * max(rows, size // 4)
    head_step = min(max(budget // per_key_head, 1), key_heads)
    batch_step = max(budget // (per_key_head * key_heads), 1)
    starts = range(0, batch, batch_step), range(0, key_heads, head_step), range(0, queries, rows)
    for example, head, query in product(*starts):
        stop = min(query + rows, queries)
        first = 0 if call.first_diagonal is None else max(query + call.first_diagonal, 0)
        last = keys if call.last_diagonal is None else min(stop + call.last_diagonal, keys)
        if first < last:
            yield Tile(
                slice(example, example + batch_step),
                slice(head * group, (head + head_step) * group),
                slice(head, head + head_step),
                slice(query, stop),
                slice(first, last),
            )


def tile_call(call: Call, tile: Tile) -> Call:
    """The call that computes this tile alone. Its coefficients are still those of all heads."""
    shift = tile.queries.start - tile.keys.start
    return call._replace(
        query=call.query[tile.rows],
        key=call.key[tile.columns],
        value=call.value[tile.columns],
        keep=None if call.keep is None else tile.of_mask(call.keep),
        bias=None if call.bias is None else tile.of_mask(call.bias),
        sinks=None if call.sinks is None else call.sinks[tile.heads],
        first_diagonal=None if call.first_diagonal is None else call.first_diagonal + shift,
        last_diagonal=None if call.last_diagonal is None else call.last_diagonal + shift,
    )
