"""How unlikely the teacher finds each pair, and which pairs are the most likely to be misaligned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cache_tools.arrays import Array
from cache_tools.cache.reader import BlockPairs, Cache
from cache_tools.storage.prefetch import prefetch

_MOST_GROUPS, _LEAST_IN_A_GROUP = 12, 100
_PRIOR_SIGHTINGS = 2  # a token's usual loss starts from this many sightings, at half the loss of its frequency
_SMOOTHING = 5  # characters, so that the length ratio of two single words does not count for much
_LEAST_RATIO_SPREAD = 0.1
_RATIO_WEIGHT = 0.5


@dataclass(frozen=True)
class PairLosses:
    """One value for each pair. Losses are in nats a token."""

    lengths: Array  # in tokens
    losses: Array
    excess: Array  # over the loss of the corpus's token frequencies
    surprise: Array  # over the teacher's loss on the same tokens in other pairs, so that rare words do not count
    length_ratios: Array  # the logarithm of the source's characters over the target's

    @classmethod
    def of(cls, cache: Cache) -> Self:
        """A prompt that closes the target makes the teacher expect its mark in the last token or after it.

        Those two positions then say nothing about the pair, and are left out.
        """
        ignored, (counts, totals) = 2 if cache.manifest.closing else 0, _token_counts_and_losses(cache)
        by_frequency = np.log(cache.manifest.positions / np.maximum(counts, 1))
        totals += _PRIOR_SIGHTINGS * by_frequency / 2

        def of_block(block: BlockPairs) -> Array:
            ids, losses = _ids_and_losses(cache, block.number)
            elsewhere = (totals[ids] - losses) / (counts[ids] - 1 + _PRIOR_SIGHTINGS)
            sums = np.pad(np.cumsum([losses, losses - by_frequency[ids], losses - elsewhere], axis=1), [(0, 0), (1, 0)])
            starts, counted = block.first_rows, np.maximum(block.lengths - ignored, 1)
            ratios = np.log([(len(pair.source) + _SMOOTHING) / (len(pair.target) + _SMOOTHING) for pair in block.pairs])
            means = (sums[:, starts + counted] - sums[:, starts]) / counted
            return np.vstack([block.lengths, means, ratios], dtype=np.float32)

        blocks = prefetch(of_block, cache.blocks(range(cache.plan.shards)), cache.ledger.root.at_once)
        return cls(*np.hstack(list(blocks)))

    @cached_property
    def suspicion(self) -> Array:
        """How far a pair is from the usual, in standard deviations of its surprise and of its length ratio.

        Short targets have higher and more scattered losses, so each is compared with others of its length.
        """
        groups = length_groups(self.lengths, min(_MOST_GROUPS, len(self.lengths) // _LEAST_IN_A_GROUP or 1))
        suspicion = _RATIO_WEIGHT * np.abs(_standardised(self.length_ratios, _LEAST_RATIO_SPREAD))
        for members in groups:
            suspicion[members] += _standardised(self.surprise[members], 1e-6)
        return np.asarray(suspicion)


def highest(values: Array, count: int) -> Array:
    """Returns the indices of the highest values, highest first."""
    return np.argsort(-values, kind="stable")[:count]


def length_groups(lengths: Array, count: int) -> list[Array]:
    """Returns the members of up to `count` groups of similar size, shortest first."""
    groups = np.searchsorted(np.unique(np.quantile(lengths, np.linspace(0, 1, count + 1)[1:])), lengths)
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def _standardised(values: Array, least_spread: float) -> Array:
    """Uses the median and the quartiles, which the misaligned pairs hardly move."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return np.asarray((values - median) / max((high - low) / 1.35, least_spread))


def _ids_and_losses(cache: Cache, block: int) -> tuple[Array, Array]:
    rows = slice(cache.plan.block_positions[block])
    losses = -cache.block_column(block, "gold_log_prob")[rows].astype(np.float64)
    return cache.block_column(block, "target_ids")[rows], losses


def _token_counts_and_losses(cache: Cache) -> tuple[Array, Array]:
    counts, totals = np.zeros((2, cache.manifest.vocabulary_size))
    blocks = prefetch(lambda block: _ids_and_losses(cache, block), range(cache.plan.blocks), cache.ledger.root.at_once)
    for ids, losses in blocks:
        np.add.at(counts, ids, 1)
        np.add.at(totals, ids, losses)
    return counts, totals
