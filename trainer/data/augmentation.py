"""Changes to a batch that are drawn anew for each update."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cache_tools.arrays import Array
from trainer.data.encoded import Encoded


def split_pieces(pairs: Encoded, halves: Array | None, rate: float, max_tokens: int, seed: Sequence[int]) -> Encoded:
    """Splits that share of the source's pieces in two, and of their halves, so that parts of words are learned.

    `halves` has the two pieces that each piece splits into, or -1.
    """
    if halves is None or not rate:
        return pairs
    chance, ids, fresh = np.random.default_rng(seed), pairs.source_ids, np.ones(len(pairs.source_ids), bool)
    owners = np.repeat(np.arange(len(pairs)), pairs.source_lengths)
    while (split := fresh & (halves[ids, 0] >= 0) & (chance.random(len(ids)) < rate)).any():
        parts = halves[ids[split]].ravel()
        ids, owners, fresh = (np.repeat(column, 1 + split) for column in (ids, owners, split))
        ids[fresh] = parts
    lengths = np.bincount(owners).astype(np.int32)
    return pairs if lengths.max() > max_tokens else replace(pairs, source_lengths=lengths, source_ids=ids)
