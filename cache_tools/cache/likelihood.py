"""How unlikely the teacher finds each pair. The least likely are usually misaligned."""

import numpy as np

from cache_tools.ahead import ahead
from cache_tools.arrays import Array, boundaries
from cache_tools.cache.reader import Cache


def pair_losses(cache: Cache) -> tuple[Array, Array]:
    """Each pair's mean loss in nats a token, and its length in tokens.

    A prompt that closes the target with a quote or a newline makes the teacher expect that mark in the last token or
    after it. Those two positions then say nothing about the pair, and are left out.
    """
    ignored = 2 if cache.manifest.closing else 0

    def of_shard(shard: int) -> list[tuple[Array, Array]]:
        parts = []
        for block in cache.shard_pairs(shard):
            sums = np.concatenate([[0], np.cumsum(cache.block_column(block.number, "gold_log_prob"), dtype=np.float64)])
            starts, counted = boundaries(block.lengths)[:-1], np.maximum(block.lengths - ignored, 1)
            parts.append(((sums[starts] - sums[starts + counted]) / counted, block.lengths))
        return parts

    shards = ahead(of_shard, range(cache.plan.shards), cache.ledger.root.at_once)
    losses, lengths = zip(*(part for parts in shards for part in parts), strict=True)
    return np.concatenate(losses, dtype=np.float32), np.concatenate(lengths, dtype=np.int32)


def least_likely(losses: Array, count: int) -> Array:
    """The pairs' numbers, worst first."""
    return np.argsort(-losses, kind="stable")[:count]
