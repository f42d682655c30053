"""Which pairs go in which block, and which blocks in which shard. It follows from the targets' lengths alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cache_tools.arrays import Array, boundaries, runs_within

BLOCK_ROWS = 4096  # about 1 MB at the default settings
MAX_SHARD_BLOCKS = 16


@dataclass(frozen=True)
class Plan:
    """A block holds whole pairs, so that it can be read alone. Its unused rows are zeros."""

    block_rows: int
    shard_blocks: int
    block_pairs: Array
    block_positions: Array

    @classmethod
    def for_lengths(cls, lengths: Array) -> Self:
        # A small corpus gets small blocks and shards, so that a kill costs a small share of the work.
        positions = int(lengths.sum())
        block_rows = max(int(lengths.max()), min(max(positions // 8, 256), BLOCK_ROWS))
        blocks = runs_within(lengths, block_rows)
        return cls(
            block_rows,
            shard_blocks=min(max(len(blocks) // 256, 1), MAX_SHARD_BLOCKS),
            block_pairs=np.array([block.stop - block.start for block in blocks], np.uint32),
            block_positions=np.array([lengths[block].sum() for block in blocks], np.uint32),
        )

    @property
    def blocks(self) -> int:
        return len(self.block_pairs)

    @property
    def shards(self) -> int:
        return math.ceil(self.blocks / self.shard_blocks)

    @cached_property
    def _first_pairs(self) -> Array:
        return boundaries(self.block_pairs)

    def blocks_of(self, shard: int) -> range:
        return range(shard * self.shard_blocks, min((shard + 1) * self.shard_blocks, self.blocks))

    def pairs_of(self, block: int) -> range:
        return range(self._first_pairs[block], self._first_pairs[block + 1])

    def block_of(self, pair: int) -> int:
        return int(np.searchsorted(self._first_pairs, pair, side="right")) - 1
