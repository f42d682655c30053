"""Validation and test sets for users who bring none, and a check of the ones that they do bring."""

import heapq
from collections import deque
from collections.abc import Mapping, Sequence

import xxhash

from cache_tools.console import log
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from trainer.data.sources import Source, sentence_key

_RANDOM_MOST, _RANDOM_ONE_IN = 1000, 20
_LAST_MOST, _LAST_ONE_IN = 2000, 10


def random_sets(sources: Sequence[Source]) -> tuple[list[Pair], list[Pair]]:
    """Two sets of distinct sources. They follow from the sentences alone, so all runs on a corpus share them."""
    lowest: list[int] = []  # a heap of negated hashes
    pairs: dict[int, Pair] = {}
    for pair in (pair for source in sources for pair in source.pairs()):
        rank = -xxhash.xxh3_64_intdigest(sentence_key(pair.source).encode())
        if rank not in pairs:
            pairs[rank] = pair
            heapq.heappush(lowest, rank)
            if len(lowest) > _RANDOM_MOST * _RANDOM_ONE_IN:
                del pairs[heapq.heappop(lowest)]
    if len(pairs) < 3:
        raise UserError(f"{sources[0].name} has {len(pairs)} distinct sentences: too few to hold any out. Give valid.")
    count = max(1, len(pairs) // _RANDOM_ONE_IN)
    ordered = [pairs[rank] for rank in sorted(pairs, reverse=True)]
    return ordered[:count], ordered[count : 2 * count]


def last_pairs(source: Source) -> list[Pair]:
    """The pivot paper's validation set: the last 2,000 pairs, or the last tenth of a small corpus."""
    return list(deque(source.pairs(), maxlen=min(_LAST_MOST, max(1, source.size // _LAST_ONE_IN))))


def report_overlap(sets: Mapping[str, Sequence[Pair]], sources: Sequence[Source]) -> dict[str, int]:
    """For each set, how many of its pairs share a sentence with any training corpus, on either side."""
    keys = {
        name: [(sentence_key(pair.source), sentence_key(pair.target)) for pair in pairs] for name, pairs in sets.items()
    }
    watched = {key for pairs in keys.values() for pair in pairs for key in pair}
    sentences = (side for source in sources for pair in source.pairs() for side in (pair.source, pair.target))
    seen = watched.intersection(map(sentence_key, sentences))
    counts = {name: sum(not seen.isdisjoint(pair) for pair in pairs) for name, pairs in keys.items()}
    for name, count in counts.items():
        if count:
            log.warning(
                "%d of the %d %s pairs have a sentence that is also in the training data", count, len(sets[name]), name
            )
    return counts
