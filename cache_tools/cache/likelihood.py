"""How unlikely the teacher finds each pair. The least likely are usually misaligned."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cache_tools.ahead import ahead
from cache_tools.arrays import Array
from cache_tools.cache.reader import BlockPairs, Cache


@dataclass(frozen=True)
class PairLosses:
    lengths: Array  # in tokens
    losses: Array  # the teacher's, in nats a token
    excess: Array  # over the loss of the corpus's token frequencies, so that rare words do not count against a pair

    @classmethod
    def of(cls, cache: Cache) -> Self:
        """A prompt that closes the target makes the teacher expect its mark in the last token or after it.

        Those two positions then say nothing about the pair, and are left out.
        """
        ignored, by_frequency = 2 if cache.manifest.closing else 0, _losses_by_frequency(cache)

        def of_block(block: BlockPairs) -> Array:
            losses = -cache.block_column(block.number, "gold_log_prob").astype(np.float64)
            excess = losses - by_frequency[cache.block_column(block.number, "target_ids")]
            sums = np.pad(np.cumsum([losses, excess], axis=1), [(0, 0), (1, 0)])
            starts, counted = block.first_rows, np.maximum(block.lengths - ignored, 1)
            return np.vstack([block.lengths, (sums[:, starts + counted] - sums[:, starts]) / counted], dtype=np.float32)

        blocks = ahead(of_block, cache.blocks(range(cache.plan.shards)), cache.ledger.root.at_once)
        return cls(*np.hstack(list(blocks)))

    def least_likely(self, count: int, among: Array | slice = slice(None)) -> Array:
        """Places among those pairs, worst first."""
        return np.argsort(-self.excess[among], kind="stable")[:count]


def _losses_by_frequency(cache: Cache) -> Array:
    def target_ids(block: int) -> Array:
        return cache.block_column(block, "target_ids")[: cache.plan.block_positions[block]]

    counts = np.zeros(cache.manifest.vocabulary_size, np.int64)
    for ids in ahead(target_ids, range(cache.plan.blocks), cache.ledger.root.at_once):
        np.add.at(counts, ids, 1)
    losses: Array = np.log(cache.manifest.positions / np.maximum(counts, 1))
    return losses
