"""The hashes of the sentences that a run trained on, so that any later score can say how many of its own were seen."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cache_tools.arrays import Array
from cache_tools.corpus.held_out import sentence_hash
from cache_tools.corpus.pairs import Pair, batched
from cache_tools.storage import durable

_HASH = np.dtype("<u8")
_AT_ONCE = 1 << 16


def record_sentences(path: Path, pairs: Iterable[Pair], earlier: Path | None = None) -> None:
    """`earlier` is the record of the model that the run starts from."""
    with durable.replacing(path) as scratch, scratch.open("wb") as file:
        file.write(earlier.read_bytes() if earlier else b"")
        file.writelines(_hashes(batch).tobytes() for batch in batched(pairs, _AT_ONCE))


def count_overlap(path: Path, pairs: Sequence[Pair]) -> int:
    """Returns how many of the pairs have a recorded sentence, on either side."""
    hashes, is_seen = _hashes(pairs), np.zeros(len(pairs), bool)
    with path.open("rb") as file:
        while recorded := file.read(16 * _AT_ONCE * _HASH.itemsize):
            is_seen |= np.isin(hashes, np.frombuffer(recorded, _HASH)).any(axis=1)
    return int(is_seen.sum())


def _hashes(pairs: Sequence[Pair]) -> Array:
    return np.array([(sentence_hash(pair.source), sentence_hash(pair.target)) for pair in pairs], _HASH)
