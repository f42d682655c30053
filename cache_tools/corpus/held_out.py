"""Which pairs are held out for validation and testing. The teacher and the trainer both ask here, and so agree."""

import heapq
from collections import deque
from collections.abc import Iterable, Sequence

import xxhash

from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.reporting import log

_DRAWN_MOST, _DRAWN_ONE_IN = 1000, 20
_LAST_MOST, _LAST_ONE_IN = 2000, 10
_LEAST_SENTENCES = 3


def sentence_key(sentence: str) -> str:
    """Sentences that differ only in case or spacing are the same sentence."""
    return "".join(sentence.casefold().split())


def sentence_hash(sentence: str) -> int:
    return xxhash.xxh3_64_intdigest(sentence_key(sentence).encode())


def real_pairs(pairs: Iterable[Pair]) -> Iterable[Pair]:
    return (pair for pair in pairs if not pair.is_synthetic)


def drawn_sets(pairs: Iterable[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Returns a validation and a test set: the distinct sources with the lowest hashes. Too few pairs give neither."""
    lowest: list[int] = []  # a heap of negated hashes
    by_hash: dict[int, Pair] = {}
    for pair in pairs:
        if (negated := -sentence_hash(pair.source)) not in by_hash:
            by_hash[negated] = pair
            heapq.heappush(lowest, negated)
            if len(lowest) > _DRAWN_MOST * _DRAWN_ONE_IN:
                del by_hash[heapq.heappop(lowest)]
    count = max(1, len(by_hash) // _DRAWN_ONE_IN) if len(by_hash) >= _LEAST_SENTENCES else 0
    ordered = [by_hash[negated] for negated in sorted(by_hash, reverse=True)]
    return ordered[:count], ordered[count : 2 * count]


def last_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    """Returns the pivot paper's validation set: the last 2,000 pairs, or the last tenth of a small corpus."""
    last = deque(enumerate(pairs, 1), maxlen=_LAST_MOST)
    count = max(1, last[-1][0] // _LAST_ONE_IN) if last else 0
    return [pair for _, pair in last][-count:]


class HeldOutSentences:
    """The sentences that `nmt train` or `nmt pivot` would hold out of a corpus. A teacher must not learn from them."""

    def __init__(self, corpus: Iterable[Pair], valid: Sequence[Pair] = (), test: Sequence[Pair] = ()) -> None:
        """Nothing is drawn from `corpus` if `valid` is given. Otherwise it is read twice."""
        drawn: list[Pair] = []
        if not valid:
            valid, drawn = drawn_sets(real_pairs(corpus))
            drawn += last_pairs(real_pairs(corpus)) if valid else ()
        self.valid = valid
        self.pairs = pairs = [*valid, *test, *drawn]
        self._sources = {sentence_key(pair.source) for pair in pairs}
        self._targets = {sentence_key(pair.target) for pair in pairs}

    def __contains__(self, pair: Pair) -> bool:
        return sentence_key(pair.source) in self._sources or sentence_key(pair.target) in self._targets


def with_real_references(pairs: Iterable[Pair], name: str) -> Sequence[Pair]:
    """Returns the pairs that can be scored against. A score against a teacher's own translations would flatter."""
    every = list(pairs)
    kept = [pair for pair in every if pair.origin != "teacher-target"]
    if not kept:
        raise UserError(f"A teacher wrote the targets of {name}, so they cannot be references. Expected real ones.")
    if len(kept) < len(every):
        log.warning("%s: a teacher wrote %d of the targets, so they are not scored", name, len(every) - len(kept))
    return kept
